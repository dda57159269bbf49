"""In the tasks after supervised tuning too, a column that changes what is learned is honoured or refused."""

import json
import re

import pytest
from command import Redco

MODEL = {"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 257}
TEXTS = {"anchor": "a", "positive": "b"}
QUESTION = {"question": "Which?", "answer": "green"}
MATCH = "reward={match: answer}"


@pytest.fixture
def redco(build, tmp_path) -> Redco:
    redco = Redco(build, tmp_path)
    redco.write_job(model={"config": MODEL}, tokenizer="bytes", dataset="rows.jsonl", devices=1)
    return redco


def write(redco, record):
    (redco.folder / "rows.jsonl").write_text((json.dumps(record) + "\n") * 4)


@pytest.mark.parametrize(
    ("record", "column", "job"),
    [
        (TEXTS, {"label": 0}, "task=embedding"),
        (TEXTS, {"score": 0.3}, "task=embedding"),
        (TEXTS, {"negative_1": "c"}, "task=embedding"),
        (QUESTION, {"choices": ["red", "green"]}, MATCH),
        (QUESTION, {"context": "A lawn"}, MATCH),
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, {"margin": 2.0}, "task=dpo"),
        ({"prompt": "a", "chosen": "b", "rejected": "c"}, {"passage": "A lawn"}, "task=dpo"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_it_is_refused_until_it_is_named(redco, record, column, job):
    (name,) = column
    write(redco, record | column)
    assert f"the column '{name}'" in redco.refusal("data", "job.yaml", job)
    redco.output("data", "job.yaml", job, f"dataset.ignore_columns={name}")


def test_the_hint_for_dollys_columns_works(redco):
    write(redco, {"instruction": "Who?", "context": "Ada wrote it", "response": "She did", "category": "closed_qa"})
    mapping = re.search(r"dataset.columns: (\{.*?\})", redco.refusal("data", "job.yaml"))[1]
    assert re.search(
        "Who.*Ada wrote it.*⟦She did", redco.output("data", "job.yaml", f"dataset.columns={mapping}"), re.S
    )


def test_a_command_sees_the_datas_own_completion_and_must_score_something(redco):
    write(redco, {"prompt": "a", "completion": "gold", "context": "for the command"})
    job = ["max_steps=1", "generation.max_new_tokens=2", "warmup_steps=0"]
    assert "scored null" in redco.refusal("train", "job.yaml", *job, "reward={command: sed s/.*/null/}")
    redco.train(*job, "reward={command: tee seen | sed s/.*/1/}", into="other")
    assert json.loads((redco.folder / "seen").read_text().splitlines()[0])["data_completion"] == "gold"
