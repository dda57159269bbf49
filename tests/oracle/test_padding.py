"""Rows of mixed length run in a few shapes. That shows in the dry run, and changes no result."""

import json
import random
import re

import pytest
from command import Redco, pins

MODEL = {"model_type": "gpt2", "vocab_size": 50, "n_layer": 2, "n_head": 2, "n_embd": 16, "n_positions": 2048}


def write_rows(redco: Redco, name: str, lengths: list[int]) -> None:
    """Only the last third of each is trained."""
    dice = random.Random(0)
    with (redco.folder / name).open("w") as file:
        for length in lengths:
            ids = dice.choices(range(50), k=length)
            print(
                json.dumps({"input_ids": ids, "labels": [-100] * (2 * length // 3) + ids[2 * length // 3 :]}), file=file
            )


@pytest.fixture
def redco(build, tmp_path):
    redco = Redco(build, tmp_path)
    write_rows(redco, "data.jsonl", random.Random(1).choices([3, 5, 9, 14, 21, 70], [9, 9, 9, 9, 4, 1], k=100))
    redco.write_job(model={"config": MODEL}, dataset="data.jsonl", devices=1, max_steps=14)
    return redco


def losses(metrics):
    return [line["loss"] for line in metrics if "loss" in line]


def test_dropout_is_the_same_on_any_plan_and_with_any_held_out_file(redco):
    expected = pytest.approx(losses(redco.train()), rel=1e-5)
    assert losses(redco.train(*pins(data=3, zero=3, micro_batch_size=1), into="three")) == expected
    write_rows(redco, "held.jsonl", [300, 4])
    assert losses(redco.train("dataset.eval_path=held.jsonl", into="held")) == expected


def test_the_dry_run_shows_each_shape_and_their_mean_time(redco):
    programs = redco.output("plan", "job.yaml", "--show", "program").count("of the steps: rank 0")
    assert f"takes one of {programs} shapes" in redco.output("plan", "job.yaml")
    assert redco.plan()["step_seconds"] < redco.plan("dataset=null", "max_length=70")["step_seconds"]


def test_an_evaluation_of_many_short_rows_and_a_long_one_stays_within_the_plan(redco):
    write_rows(redco, "held.jsonl", [2048] + [3] * 9000)
    redco.train("dataset.eval_path=held.jsonl", "global_batch_size=32", "max_steps=1")
    planned = json.loads((redco.folder / "run/plan.json").read_text())
    assert redco.measured_bytes()[0] <= planned["memory"]["peak_bytes"]


def test_a_sampled_dry_run_plans_no_less_memory_than_the_run(redco):
    write_rows(redco, "data.jsonl", random.Random(2).choices([40, 150, 400], [20, 5, 1], k=10000))
    sampled = redco.plan("max_length=400")["memory"]["peak_bytes"]
    assert "about" in redco.output("plan", "job.yaml", "max_length=400")
    redco.output("data", "job.yaml", "max_length=400", "--prepare")
    assert redco.plan("max_length=400")["memory"]["peak_bytes"] <= sampled


def test_padding_is_reported_and_is_no_work(redco):
    write_rows(redco, "even.jsonl", [40] * 2)
    write_rows(redco, "uneven.jsonl", [40, 30])
    assert "padding" not in redco.output("plan", "job.yaml", "dataset=even.jsonl")
    assert "padding" not in redco.output("plan", "job.yaml", "dataset=uneven.jsonl", "parallel.micro_batch_size=2")
    two = ["devices=2", *pins(data=2)]
    assert "12% of a step is padding" in redco.output("plan", "job.yaml", "dataset=uneven.jsonl", *two)
    even, uneven = redco.plan("dataset=even.jsonl", *two), redco.plan("dataset=uneven.jsonl", *two)
    assert uneven["step_seconds"] == pytest.approx(even["step_seconds"])
    assert 0.8 < uneven["mfu"] / even["mfu"] < 35 / 40  # attention falls with the square


def test_a_long_record_changes_no_other_prediction_nor_their_order(redco):
    dice = random.Random(3)
    records = [{"input_ids": dice.choices(range(50), k=dice.randint(3, 9))} for _ in range(40)]
    sampling = ["generation.max_new_tokens=4", "generation.do_sample=true"]

    def predict(lines):
        (redco.folder / "in.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        redco.output("predict", "job.yaml", "--input", "in.jsonl", "--output", "out.jsonl", *sampling)
        answers = (redco.folder / "out.jsonl").read_text().splitlines()
        (redco.folder / "out.jsonl").unlink()
        return answers

    alone = predict(records)
    records[7] = {"input_ids": dice.choices(range(50), k=1500)}
    beside = predict(records)
    assert json.loads(beside[7])["input_ids"] == records[7]["input_ids"]
    assert beside[:7] + beside[8:] == alone[:7] + alone[8:]


def test_prompts_of_many_lengths_need_the_cache_of_only_one(redco):
    write_rows(redco, "held.jsonl", [9] * 4)

    def needed_bytes(lengths):
        write_rows(redco, "data.jsonl", lengths * 40)
        words = [
            "dataset.eval_path=held.jsonl",
            "generation.max_new_tokens=40",
            "max_length=2000",
            "global_batch_size=1",
        ]
        return redco.plan(*words, "model.config.n_embd=256", "model.config.n_layer=8")["memory"]["peak_bytes"]

    assert needed_bytes([500, 900, 1300, 1600, 2000]) < 1.05 * needed_bytes([2000])


def test_a_long_row_that_the_sample_misses_has_a_shape(redco):
    write_rows(redco, "data.jsonl", [5] * 20000 + [1000] + [7] * 20000)
    listing = redco.output("plan", "job.yaml", "--show", "program", "global_batch_size=256", "seed=2")
    shapes = [(int(rows), int(length)) for rows, length in re.findall(r"(\d+) x (\d+) tokens, in", listing)]
    assert any(length >= 1000 and rows * length < 5000 for rows, length in shapes), shapes


H100 = {"backend": "cuda", "cluster": {"gpu": "h100"}}
LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 2**17,
}


@pytest.fixture
def on_gpus(redco):
    (redco.folder / "base").mkdir()
    (redco.folder / "base/config.json").write_text(json.dumps(LLAMA_8B))
    redco.write_job(model="base", dataset="data.jsonl", lora={"r": 16}, devices=1, **H100)
    dice = random.Random(4)
    write_rows(redco, "data.jsonl", [min(4000, 4 + int(dice.lognormvariate(6.1, 0.8))) for _ in range(800)] + [4000])
    return redco


def test_chats_of_mixed_length_are_planned_nearly_as_fast_as_equal_ones(on_gpus):
    write_rows(on_gpus, "even.jsonl", [600] * 80)
    mixed = on_gpus.plan()
    assert mixed["padding_share"] < 0.08
    assert mixed["tokens_per_second"] > 0.9 * on_gpus.plan("dataset=even.jsonl")["tokens_per_second"]


def test_only_the_shapes_that_need_it_recompute(on_gpus):
    tight = ["memory_per_device=26GiB", "parallel.offload=false"]
    plan = on_gpus.plan(*tight)
    assert "full" in {block["recompute"] for block in plan["blocks"]}
    listing = on_gpus.output("plan", "job.yaml", "--show", "program", *tight).split("of the steps: rank 0")
    forward_passes = [program.count("attention<") for program in listing[1:]]
    assert forward_passes[-1] == LLAMA_8B["num_hidden_layers"] < forward_passes[0]


def test_a_long_row_is_split_beyond_its_heads(redco):
    model = {**LLAMA_8B, "hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 4, "vocab_size": 32000}
    model |= {"num_attention_heads": 12, "num_key_value_heads": 3, "max_position_embeddings": 2**19}
    redco.write_job(model={"config": model}, max_length=2**19, global_batch_size=1, **H100)
    assert redco.plan("devices=32")["mfu"] > 0.8 * redco.plan("devices=3")["mfu"]
