"""Byte moments, weights in bf16 alone and frozen weights: each trains as its full-sized kin does, in less memory."""

import json

import pytest
from command import pins
from families import Case, assert_same_changes, disturb, history_of, torch

safetensors = pytest.importorskip("safetensors.torch")

WIDE = {"hidden_size": 132, "intermediate_size": 70, "num_hidden_layers": 2}
SLOWLY = {"optim": "adamw", "learning_rate": 1e-4, "max_steps": 40, "lr_scheduler_type": "constant"}


def changes_of(case, run):
    start, end = case.load().state_dict(), case.load(f"{run}/model").state_dict()
    return {name: end[name].float() - weight.float() for name, weight in start.items()}


def flat(changes, part=""):
    return torch.cat([change.flatten() for name, change in changes.items() if part in name])


def test_byte_moments_stay_near_floats_whatever_the_plan(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", WIDE, **SLOWLY)
    case.redco.train(*pins(), into="floats")
    case.redco.train(*pins(), "optim=adamw_bnb_8bit", into="bytes")
    exact, rounded = flat(changes_of(case, "floats")), flat(changes_of(case, "bytes"))
    assert 0 < (rounded - exact).norm() < 0.03 * exact.norm()

    case.redco.train(*pins(tensor=2), "optim=adamw_8bit", "max_steps=20", into="moved")
    case.redco.train(*pins(data=3, zero=3), "optim=paged_adamw_8bit", into="moved")
    assert (flat(changes_of(case, "moved")) - rounded).norm() < 0.2 * (rounded - exact).norm()


@pytest.mark.parametrize("optim", ["adamw", "adamw_8bit", "muon"])
def test_steps_too_small_for_bf16_still_add_up(build, tmp_path, optim):
    """Rounded to the nearest, no norm's weight would move at all."""
    case = Case(build, tmp_path, "llama", "causal_lm", WIDE, **SLOWLY | {"optim": optim, "save_dtype": "fp32"})
    case.load().bfloat16().save_pretrained(tmp_path / "source")
    case.redco.train(*pins(), "precision=bf16", into="masters")
    case.redco.train(*pins(data=2, zero=1), "precision=bf16_true")
    exact, rounded = changes_of(case, "masters"), changes_of(case, "run")
    for part, tolerance in [("norm", 0.2), ("proj", 0.03)]:
        along = flat(rounded, part) @ flat(exact, part) / flat(exact, part).square().sum()
        assert along == pytest.approx(1, abs=tolerance), part
    for weight in safetensors.load_file(tmp_path / "run/model/model.safetensors").values():
        assert torch.equal(weight.bfloat16().float(), weight)


def test_the_plan_holds_four_bytes_of_state_for_each_weight(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", optim="adamw_8bit", precision="bf16_true", devices=1)
    plan = case.redco.plan("model.config={hidden_size: 768, intermediate_size: 2048}")
    memory = plan["memory"]["ranks"][0]
    assert memory["parameters"] + memory["optimizer"] == pytest.approx((4 + 8 / 64) * plan["parameters"], rel=0.01)


@pytest.mark.parametrize("plan", [pins(data=2, zero=3), pins(pipeline=3), pins(tensor=2)])
def test_frozen_parameters_are_pytorchs_without_requires_grad(build, tmp_path, plan):
    model = {"path": "./source", "freeze": ["lm_head", "layers.0", "*.2.mlp.*_proj"]}
    case = Case(build, tmp_path, "llama", "causal_lm", model=model)
    expected = case.load()
    for name, weight in expected.named_parameters():
        weight.requires_grad = not any(part in name for part in ["embed_tokens", "layers.0.", "layers.2.mlp"])
    history = case.train_with_pytorch(expected)
    assert history_of(case.redco.train(*plan)) == pytest.approx(history, rel=1e-4)
    assert_same_changes(case.load("run/model"), expected, case.load())


def test_a_frozen_weight_keeps_its_bits_and_no_checkpoint_holds_it(build, tmp_path):
    model = {"path": "./source", "freeze": ["c_attn"]}
    case = Case(build, tmp_path, "gpt2", "causal_lm", model=model, precision="bf16", devices=1)
    case.redco.train("max_steps=2")
    case.redco.train()
    case.redco.output("export", "run/checkpoints/step-3", "--output", "exported/model")
    for run in ["run", "exported"]:
        for name, change in changes_of(case, run).items():
            assert change.any() != ("c_attn" in name), name
    manifest = json.loads((tmp_path / "run/checkpoints/step-3/manifest.json").read_text())
    assert not [state for state in manifest["states"] if "c_attn" in state["name"]]

    assert "matches no parameter" in case.redco.refusal("plan", "job.yaml", "output_dir=other", "model.freeze=q_proj")
    assert "nothing to train" in case.redco.refusal("plan", "job.yaml", "output_dir=other", "model.freeze='*'")
    assert "LoRA freezes" in case.redco.refusal("plan", "job.yaml", "output_dir=other", "lora={}")


def test_a_checkpoint_with_frozen_weights_is_exported_only_over_its_own_source(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", model={"path": "./source", "freeze": ["layers.0"]}, devices=1)
    case.redco.train()
    trained = case.loss_of(case.load("run/model"))
    disturb(case.load()).save_pretrained(tmp_path / "source")
    assert "has changed since" in case.redco.refusal("export", "run/checkpoints/step-3", "--output", "mixed")
    case.redco.output("export", "run", "--output", "whole", "--dtype", "fp32")
    assert case.loss_of(case.load("whole")) == trained


def test_a_checkpoint_with_a_new_head_over_frozen_weights_is_exported(build, tmp_path):
    case = Case(build, tmp_path, "bert", "classification", model={"path": "./body", "freeze": ["embeddings"]})
    case.load().bert.save_pretrained(tmp_path / "body")
    case.redco.train("devices=1")
    case.redco.output("export", "run/checkpoints/step-3", "--output", "whole")
    assert case.loss_of(case.load("whole")) == case.loss_of(case.load("run/model"))


@pytest.mark.parametrize(("family", "names"), [("qwen3_moe", ["gate_proj", "up_proj"]), ("mixtral", ["w1", "w3"])])
def test_experts_are_frozen_by_the_names_in_their_files(build, tmp_path, family, names):
    case = Case(build, tmp_path, family, "causal_lm", model={"path": "./source", "freeze": names}, devices=1)
    assert "both or neither" in case.redco.refusal("plan", "job.yaml", f"model.freeze={names[0]}")
    case.redco.train()
    before, after = (case.load(name).model.layers[0].mlp.experts for name in ["source", "run/model"])
    assert before.gate_up_proj.equal(after.gate_up_proj)
    assert not before.down_proj.equal(after.down_proj)
