"""Each family trains, evaluates and predicts as it does in transformers."""

import json
import math
import os
import shutil

import pytest
from command import Redco, pins
from families import CLASSES, Case, assert_same_changes, history_of, torch

PLANS = {
    "one": pins(),
    "tensor": pins(tensor=2),
    "zero3": pins(data=2, zero=3, micro_batch_size=2),
    "pipeline": pins(pipeline=3, micro_batch_size=2),
}
ALL_PLANS = PLANS | {"experts": pins(data=2, expert=2)}


@pytest.mark.parametrize(
    ("family", "task", "plan"),
    [
        ("mistral", "causal_lm", "one"),
        ("qwen2", "causal_lm", "zero3"),
        ("qwen3", "causal_lm", "tensor"),
        ("gptj", "causal_lm", "pipeline"),
        ("opt", "causal_lm", "one"),
        ("opt-narrow", "causal_lm", "tensor"),
        ("llama", "classification", "pipeline"),
        ("gpt2", "classification", "one"),
        ("bert", "classification", "tensor"),
        ("roberta", "classification", "one"),
        ("t5", "seq2seq", "pipeline"),
        ("flan-t5", "seq2seq", "tensor"),
        ("bart", "seq2seq", "zero3"),
        ("roberta", "masked_lm", "one"),
        *[("bert", "masked_lm", plan) for plan in PLANS],
        *[(family, "token_classification", plan) for family in ("bert", "llama") for plan in PLANS],
        ("roberta", "token_classification", "tensor"),
        ("gpt2", "token_classification", "pipeline"),
        ("mistral", "token_classification", "one"),
        ("qwen2", "token_classification", "zero3"),
        ("qwen3", "token_classification", "one"),
        *[("vit", "image_classification", plan) for plan in PLANS],
        ("xlm-roberta", "masked_lm", "one"),
        ("distilbert", "classification", "tensor"),
        ("distilbert", "masked_lm", "one"),
        ("distilbert", "token_classification", "one"),
        ("modernbert", "masked_lm", "pipeline"),
        ("modernbert", "classification", "one"),
        ("modernbert", "token_classification", "tensor"),
        ("phi3", "causal_lm", "tensor"),
        ("granite", "causal_lm", "one"),
        ("smollm3", "causal_lm", "zero3"),
        ("olmo3", "causal_lm", "tensor"),
        ("ministral3", "causal_lm", "one"),
        ("gemma2", "causal_lm", "tensor"),
        ("gemma3_text", "causal_lm", "pipeline"),
        ("gemma3_text", "classification", "one"),
        ("gemma4_text", "causal_lm", "pipeline"),
        ("gemma4-experts", "causal_lm", "tensor"),
        ("qwen3_5_text", "causal_lm", "tensor"),
        ("mixtral", "causal_lm", "experts"),
        ("mixtral", "classification", "one"),
        ("granitemoe", "causal_lm", "tensor"),
        ("qwen3_moe", "causal_lm", "pipeline"),
        ("qwen3_5_moe_text", "causal_lm", "zero3"),
        ("gpt_oss", "causal_lm", "experts"),
        ("glm4_moe", "causal_lm", "one"),
        ("deepseek_v3", "causal_lm", "experts"),
        ("deepseek-plain", "causal_lm", "tensor"),
    ],
)
def test_training_and_evaluation_equal_pytorch(build, tmp_path, family, task, plan):
    case = Case(build, tmp_path, family, task)
    expected = case.load()
    history = case.train_with_pytorch(expected)
    data, copy = ("images", shutil.copytree) if family == "vit" else ("rows.jsonl", shutil.copy)
    copy(case.redco.folder / data, case.redco.folder / f"copied-{data}")
    metrics = case.redco.train(*ALL_PLANS[plan], f"dataset.eval_path=copied-{data}")
    assert history_of(metrics) == pytest.approx(history, rel=1e-4)
    assert_same_changes(case.load("run/model"), expected, case.load())
    assert [line["step"] for line in metrics if "eval_loss" in line] == [2, 3]
    assert metrics[-1]["eval_loss"] == pytest.approx(case.loss_of(expected), rel=1e-4)


def generate(case, row, **settings):
    ids = torch.tensor([row["input_ids"]])
    tokens = case.load().generate(ids, attention_mask=torch.ones_like(ids), **settings)[0].tolist()
    return tokens[1 if case.task == "seq2seq" else ids.shape[1] :]


@pytest.mark.parametrize(
    ("family", "task", "plan", "beams"),
    [
        ("gpt2", "causal_lm", "one", 1),
        ("llama", "causal_lm", "pipeline", 3),
        ("mistral", "causal_lm", "tensor", 2),
        ("qwen2", "causal_lm", "zero3", 1),
        ("gptj", "causal_lm", "one", 2),
        ("opt-narrow", "causal_lm", "one", 1),
        ("t5", "seq2seq", "tensor", 3),
        ("flan-t5", "seq2seq", "one", 1),
        ("bart", "seq2seq", "pipeline", 3),
        *[(family, "causal_lm", "one", 1) for family in ("phi3", "granite", "smollm3", "olmo3", "ministral3")],
        *[(family, "causal_lm", "one", 1) for family in ("gemma2", "gemma3_text", "gemma4-experts", "granitemoe")],
        *[(family, "causal_lm", "one", 1) for family in ("qwen3_moe", "glm4_moe", "deepseek-plain")],
        ("gemma4_text", "causal_lm", "pipeline", 2),
        ("qwen3_5_text", "causal_lm", "one", 3),
        ("qwen3_5_moe_text", "causal_lm", "tensor", 1),
        ("mixtral", "causal_lm", "experts", 1),
        ("gpt_oss", "causal_lm", "tensor", 2),
        ("deepseek_v3", "causal_lm", "tensor", 1),
    ],
)
def test_generation_gives_the_tokens_of_transformers(build, tmp_path, family, task, plan, beams):
    settings = {"max_new_tokens": 12, "num_beams": beams}
    case = Case(build, tmp_path, family, task, generation=settings)
    expected = [row | {"prediction": generate(case, row, **settings)} for row in case.rows]
    assert case.predict(*ALL_PLANS[plan]) == expected


def test_samples_depend_on_the_seed_and_not_on_the_batch_or_plan(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", generation={"max_new_tokens": 6, "do_sample": True})
    samples = case.predict(*pins())
    assert case.predict(*pins(data=2), "global_batch_size=3") == samples
    assert case.predict(*pins(), "seed=1") != samples


def test_generation_stops_at_the_models_last_position(build, tmp_path):
    case = Case(build, tmp_path, "gpt2", "causal_lm", generation={"min_new_tokens": 100})
    assert {len(row["input_ids"]) + len(row["prediction"]) for row in case.predict(*pins())} == {40}


def test_a_model_too_large_for_one_device_predicts_on_two(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", generation={"max_new_tokens": 3})
    large = [
        "model.init=random",
        "model.config={hidden_size: 768, intermediate_size: 6144}",
        "memory_per_device=150MiB",
    ]
    files = ["--input", "rows.jsonl", "--output", "out.jsonl"]
    assert "more devices" in case.redco.refusal("predict", "job.yaml", *large, "devices=1", *files, code=3)
    assert case.predict(*large, "devices=2") == case.predict(*large[:2], "devices=1")


@pytest.mark.parametrize(("family", "task"), [("bert", "classification"), ("vit", "image_classification")])
def test_classes_are_predicted_and_measured(build, tmp_path, family, task):
    case = Case(build, tmp_path, family, task)
    with torch.no_grad():
        scores = case.load()(**case.collate(case.rows)).logits.softmax(-1)
    found = case.predict("devices=2", source="images" if family == "vit" else "rows.jsonl")
    assert [row["prediction"] for row in found] == [f"LABEL_{label}" for label in scores.argmax(-1).tolist()]
    torch.testing.assert_close(torch.tensor([list(row["scores"].values()) for row in found]), scores)

    measures = json.loads(case.redco.output("eval", "job.yaml", "devices=1", "--json"))
    right = [row["label"] == label for row, label in zip(case.rows, scores.argmax(-1).tolist(), strict=True)]
    assert measures["eval_loss"] == pytest.approx(case.loss_of(case.load()), rel=1e-4)
    assert measures["eval_accuracy"] == pytest.approx(sum(right) / len(right))
    assert 0 <= measures["eval_macro_f1"] <= 1


def test_a_new_head_is_announced_and_saved_with_its_names(build, tmp_path):
    case = Case(build, tmp_path, "bert", "masked_lm")
    rows = [{"input_ids": row["input_ids"], "label": "cab"[index % CLASSES]} for index, row in enumerate(case.rows)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    files = ["--input", "rows.jsonl", "--output", "out.jsonl"]
    assert "no head for classes" in case.redco.refusal("predict", "job.yaml", "task=auto", *files)
    done = case.redco.run("train", "job.yaml", "task=auto", "devices=1")
    assert "the head is new" in done.stderr and "classifier.weight" in done.stderr
    case.task = "classification"
    assert case.load("run/model").config.id2label == {0: "a", 1: "b", 2: "c"}
    assert {row["prediction"] for row in case.predict("task=auto")} <= {"a", "b", "c"}
    assert "it can do classification and masked_lm" in case.redco.refusal("plan", "job.yaml", "task=causal_lm")


def test_generated_text_is_measured_against_the_answers(build, tmp_path):
    case = Case(build, tmp_path, "t5", "seq2seq", generation={"max_new_tokens": 4, "min_new_tokens": 4})
    rows = [row | {"labels": row.pop("prediction")} for row in case.predict("devices=1")]
    for row in rows[:4]:
        row["labels"][0] = 3
    (tmp_path / "held.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    held = ["dataset.eval_path=held.jsonl", "devices=2"]
    measures = json.loads(case.redco.output("eval", "job.yaml", *held, "--json"))
    assert measures["eval_exact_match"] == pytest.approx(0.6)
    assert measures["eval_rouge_l"] == pytest.approx(0.9)
    assert measures["eval_perplexity"] == pytest.approx(math.exp(measures["eval_loss"]))
    assert "eval_rouge_l" not in case.redco.output("eval", "job.yaml", *held, "predict_with_generate=false")
    in_training = case.redco.train(*held, "learning_rate=0", "max_steps=1")[-1]
    assert in_training == pytest.approx(measures | {"step": 1}, rel=1e-5)


def test_the_best_model_is_kept_through_a_resume(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", load_best_model_at_end=True, eval_steps=1, learning_rate=1.5)
    words = ["dataset.eval_fraction=0.3", "lr_scheduler_type=constant", "devices=2"]
    case.redco.train(*words, "max_steps=4")
    # As if it had been killed between its last checkpoint and that step's evaluation.
    lines = (tmp_path / "run/metrics.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "run/metrics.jsonl").write_text("".join(lines[:-1]))
    # And again while a new best model took the old one's place.
    (tmp_path / "run/model").rename(tmp_path / "run/model.old.partial")
    losses = {
        line["step"]: line["eval_loss"] for line in case.redco.train(*words, "max_steps=8") if "eval_loss" in line
    }
    assert list(losses) == list(range(1, 9))
    assert min(losses, key=losses.get) < 8
    assert json.loads((tmp_path / "run/model/best_step.json").read_text())["step"] == min(losses, key=losses.get)
    done = case.redco.run("eval", "job.yaml", *words, "--json")
    assert "using the trained model" in done.stderr
    assert json.loads(done.stdout)["eval_loss"] == pytest.approx(min(losses.values()), rel=1e-5)
    assert "using the model" in case.redco.run("eval", "job.yaml", *words, "model=./source").stderr
    case.redco.train(*words, "max_steps=8", "load_best_model_at_end=false")
    assert json.loads(case.redco.output("eval", "job.yaml", *words, "--json"))["eval_loss"] == pytest.approx(losses[8])


def test_a_trained_model_keeps_the_generation_settings_of_its_config(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", generation={"max_new_tokens": 5}, learning_rate=0, devices=1)
    (tmp_path / "source/generation_config.json").unlink()
    case.redco.train("model.config.forced_eos_token_id=7")
    assert {row["prediction"][-1] for row in case.predict()} <= {2, 7}
    assert "'hidden_act'" in case.redco.refusal("eval", "job.yaml", "model.config.hidden_act=mish")
    assert "not using parallel.zero" in case.redco.run("eval", "job.yaml", "parallel.zero=3").stderr


def test_predictions_go_through_a_link_or_into_a_pipe(build, tmp_path):
    case = Case(build, tmp_path, "bert", "classification", devices="fewest")
    expected = case.predict()
    (tmp_path / "link").symlink_to("out.jsonl")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for output in ("link", "pipe"):
        assert "on 1 x" in case.redco.run("predict", "job.yaml", "--input", "rows.jsonl", "--output", output).stderr
    assert (tmp_path / "link").is_symlink()
    with os.fdopen(reader) as lines:
        assert [json.loads(line) for line in lines] == expected


@pytest.mark.parametrize(
    ("config", "length", "devices", "memory"),
    [
        ("model_type: gptj", 1024, 3, "40GiB"),
        ("model_type: t5, d_model: 1024, d_kv: 128, d_ff: 65536, num_heads: 128, num_layers: 24", 512, 7, "32GiB"),
        (
            "model_type: opt, hidden_size: 9216, ffn_dim: 36864, num_attention_heads: 72, num_hidden_layers: 64",
            512,
            40,
            "32GiB",
        ),
    ],
    ids=["gpt-j-6b", "t5-11b", "opt-66b"],
)
def test_large_models_fit_few_cards_in_fp32(build, tmp_path, config, length, devices, memory):
    job = [f"model.config={{{config}}}", f"max_length={length}", "precision=fp32", "parallel.offload=false"]
    cards = ["cluster.gpu=a100-40gb", f"devices={devices}", f"memory_per_device={memory}"]
    assert json.loads(Redco(build, tmp_path).output("plan", *job, *cards, "--json"))["fits"]
