"""LoRA trains as it does in PEFT, and each side loads the other's adapters."""

import json

import pytest
from command import pins
from families import Case, assert_same_changes, disturb, history_of, torch

peft = pytest.importorskip("peft")

TASK_TYPES = {"causal_lm": "CAUSAL_LM", "seq2seq": "SEQ_2_SEQ_LM", "classification": "SEQ_CLS"}
TASK_TYPES["token_classification"] = "TOKEN_CLS"


def save_adapter(case, **settings):
    config = peft.LoraConfig(task_type=TASK_TYPES[case.task], r=3, lora_alpha=5, **settings)
    disturb(peft.get_peft_model(case.load(), config)).save_pretrained(case.folder / "adapter")


def load_adapter(case, name):
    return peft.PeftModel.from_pretrained(case.load(), case.folder / name, is_trainable=True)


@pytest.mark.parametrize(
    ("family", "task", "plan", "settings"),
    [
        ("llama", "causal_lm", pins(tensor=2), {"target_modules": "all-linear"}),
        ("llama", "causal_lm", pins(data=2, zero=3), {"target_modules": ["q_proj", "v_proj"], "use_rslora": True}),
        ("llama", "causal_lm", pins(pipeline=3), {"target_modules": r".*\.1\..*_proj", "modules_to_save": ["norm"]}),
        ("gpt2", "causal_lm", pins(data=2, tensor=2, zero=1), {"target_modules": "all-linear", "fan_in_fan_out": True}),
        ("roberta", "classification", pins(), {"target_modules": ["query", "dense"]}),
        ("llama", "token_classification", pins(tensor=2), {"target_modules": ["q_proj", "down_proj"]}),
        ("llama", "causal_lm", pins(), {"target_modules": ["v_proj", "up_proj"], "layers_to_transform": [0, 2]}),
        ("llama", "causal_lm", pins(tensor=2), {"target_modules": "all-linear", "use_dora": True}),
        ("phi3", "causal_lm", pins(data=2, zero=3), {"target_modules": "all-linear", "use_dora": True}),
        ("gpt2", "causal_lm", pins(pipeline=2), {"target_modules": "all-linear", "use_dora": True}),
        ("t5", "seq2seq", pins(pipeline=2), {"target_modules": ["q", "v", "wo"]}),
    ],
)
def test_training_an_adapter_on_equals_peft(build, tmp_path, family, task, plan, settings):
    case = Case(build, tmp_path, family, task, model="./adapter")
    save_adapter(case, **settings)
    expected = load_adapter(case, "adapter")
    history = case.train_with_pytorch(expected)
    assert history_of(case.redco.train(*plan)) == pytest.approx(history, rel=1e-4)
    assert_same_changes(load_adapter(case, "run/model"), expected, load_adapter(case, "adapter"))


@pytest.mark.parametrize(
    ("family", "task", "keys"),
    [
        ("gpt2", "causal_lm", {}),
        ("bart", "seq2seq", {}),
        ("bert", "classification", {"modules_to_save": ["pooler"]}),
        ("vit", "image_classification", {}),
        ("roberta", "token_classification", {}),
        ("gpt2", "causal_lm", {"use_dora": True}),
        ("qwen3_moe", "causal_lm", {"use_dora": True, "use_rslora": True}),
        ("mixtral", "causal_lm", {"layers_to_transform": [1], "use_rslora": True}),
    ],
)
def test_a_new_adapter_loads_in_peft_and_merges(build, tmp_path, family, task, keys):
    lora = {"r": 2, "lora_dropout": 0.1} | keys
    case = Case(build, tmp_path, family, task, lora=lora, global_batch_size=10)
    first = case.redco.train("devices=1", "max_steps=2")[0]
    assert first["loss"] == pytest.approx(case.loss_of(case.load()), rel=1e-4)
    case.redco.train("devices=2", "max_steps=4")
    loss = json.loads(case.redco.output("eval", "job.yaml", "devices=1", "--json"))["eval_loss"]
    assert loss < first["loss"]
    assert case.loss_of(load_adapter(case, "run/model")) == pytest.approx(loss, rel=1e-4)

    assert case.redco.plan("model=run/model", "lora.target_modules=all-linear")["fits"]

    case.redco.output("export", "run", "--output", "exported")
    assert case.loss_of(load_adapter(case, "exported")) == pytest.approx(loss, rel=1e-4)
    for source, output in [("run", "merged"), ("run/model", "merged-adapter")]:
        case.redco.output("export", source, "--output", output, "--merge-lora")
        assert case.loss_of(case.load(output)) == pytest.approx(loss, rel=1e-4)
    assert not list(tmp_path.glob("*partial*"))


def test_frozen_weights_have_no_gradient_state_or_fp32_copy(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", optim="adamw", precision="bf16")
    large = ["devices=1", "model.config={hidden_size: 768, intermediate_size: 2048}"]
    whole, adapted = case.redco.plan(*large), case.redco.plan(*large, "lora={r: 4}")
    memory = adapted["memory"]["ranks"][0]
    assert memory["parameters"] == pytest.approx(2 * whole["parameters"], rel=0.04)
    assert memory["optimizer"] == 8 * (adapted["parameters"] - whole["parameters"])
    assert memory["gradients"] <= memory["optimizer"] / 2


def test_what_would_give_a_wrong_adapter_is_refused(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm")
    refusal = case.redco.refusal
    assert "end in: down_proj, gate_proj" in refusal("plan", "job.yaml", "lora.target_modules=[q_proj, query]")
    assert "is tied" in refusal("plan", "job.yaml", "lora.modules_to_save=[embed_tokens]")
    assert "is called 'head'" in refusal("plan", "job.yaml", "lora.modules_to_save=head")
    assert "these are random" in refusal("train", "job.yaml", "lora={}", "model.init=random")
    save_adapter(case, target_modules=["q_proj"])
    assert "has another lora.r" in refusal("plan", "job.yaml", "model=./adapter", "lora.r=4")
    every_layer = ["plan", "job.yaml", "model=./adapter", "lora.target_modules=all-linear"]
    assert "has another lora.target_modules" in refusal(*every_layer)
    save_adapter(case, target_modules="all-linear")  # which PEFT saves as a list
    assert case.redco.output(*every_layer).startswith("This job fits")
    assert "has another lora.use_dora" in refusal("plan", "job.yaml", "model=./adapter", "lora.use_dora=true")
    assert "no layer 3 " in refusal("plan", "job.yaml", "lora.layers_to_transform=[0, 3]")
    save_adapter(case, target_modules=["q_proj"], rank_pattern={"q_proj": 2})
    assert "'rank_pattern' is" in refusal("plan", "job.yaml", "model=./adapter")
    with torch.no_grad(), pytest.warns():
        save_adapter(case, target_modules=["q_proj", "embed_tokens"])
    assert "no place for" in refusal("train", "job.yaml", "model=./adapter")
    case.redco.train("devices=1")
    assert "not trained with LoRA" in refusal("export", "run", "--output", "merged", "--merge-lora")


def test_an_adapter_knows_the_weights_that_it_was_trained_over(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", lora={"r": 2}, devices=1)
    case.redco.train()
    case.redco.train("model=run/model", "lora={}", "devices=2", into="further")
    disturb(case.load()).save_pretrained(tmp_path / "source")
    assert "over other weights" in case.redco.refusal("train", "job.yaml", "max_steps=5")
    assert "over other weights" in case.redco.refusal("eval", "job.yaml")


def test_a_head_that_the_base_or_the_adapter_lacks_is_trained_whole(build, tmp_path):
    case = Case(build, tmp_path, "bert", "masked_lm", lora={"r": 2}, devices=1)

    def label_rows(classes):
        rows = [{"input_ids": row["input_ids"], "label": f"c{index % classes}"} for index, row in enumerate(case.rows)]
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    label_rows(2)
    assert "Add 'bert.pooler.dense'" in case.redco.refusal("train", "job.yaml", "task=auto")
    case.redco.train("task=auto", "lora.modules_to_save=bert.pooler.dense")
    label_rows(3)
    done = case.redco.run("train", "job.yaml", "task=auto", "model=run/model", "output_dir=further")
    assert done.returncode == 0 and "the head is new" in done.stderr, done.stderr
