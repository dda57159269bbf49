"""Weights in NF4 are those of bitsandbytes, and adapters train over them as they do in PEFT."""

import json

import pytest
from command import pins
from families import EAGER, Case, assert_same_changes, history_of, torch, transformers
from test_reading import eval_loss

peft = pytest.importorskip("peft")
functional = pytest.importorskip("bitsandbytes.functional")

# The first has whole blocks in each row, and several groups of them. In the second, blocks run on from row to row.
ALIGNED = {"hidden_size": 192, "intermediate_size": 128, "num_hidden_layers": 2}
ODD = {"hidden_size": 36, "intermediate_size": 38}


def load_in_nf4(case, name="source", **settings):
    settings = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True} | settings
    config = transformers.BitsAndBytesConfig(**settings)
    loader = transformers.AutoModelForCausalLM
    return loader.from_pretrained(case.folder / name, quantization_config=config, device_map="cpu", **EAGER)


def widened(weight):
    codes, state = functional.quantize_4bit(weight.contiguous(), quant_type="nf4", compress_statistics=True)
    return functional.dequantize_4bit(codes, state)


def merged_untrained(case):
    """A new adapter changes nothing, so merging it gives the weights that it is trained over."""
    case.redco.train("devices=1", "learning_rate=0", "max_steps=1")
    case.redco.output("export", "run", "--output", "merged", "--merge-lora")
    return case.load("merged")


@pytest.mark.parametrize(("family", "sizes"), [("llama", ALIGNED), ("phi3", ODD), ("gpt2", {}), ("qwen3_moe", {})])
def test_the_weights_are_those_of_bitsandbytes(build, tmp_path, family, sizes):
    case = Case(build, tmp_path, family, "causal_lm", sizes, model={"path": "./source", "quantize": "nf4"}, lora={})
    merged = merged_untrained(case)
    found = merged.state_dict()
    for name, weight in case.load().state_dict().items():
        is_linear = weight.ndim > 1 and name.split(".")[1] in ("layers", "h") and not name.endswith("gate.weight")
        expected = weight if not is_linear else widened(weight.T).T if family == "gpt2" else widened(weight)
        torch.testing.assert_close(found[name], expected, rtol=1e-6, atol=0, msg=name)
    for plan in [pins(), pins(tensor=3)]:
        assert eval_loss(case, *plan) == pytest.approx(case.loss_of(merged), rel=1e-5)


def adapt(case, base, **settings):
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=3, lora_alpha=5, target_modules="all-linear", **settings)
    model = peft.get_peft_model(base, config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.03 * torch.randn_like(weight) if weight.requires_grad else 0
    model.save_pretrained(case.folder / "adapter")


def assert_follows_peft(case, load_base, plan):
    def load(name):
        return peft.PeftModel.from_pretrained(load_base(), case.folder / name, is_trainable=True).train()

    expected = load("adapter")
    history = case.train_with_pytorch(expected)
    assert history_of(case.redco.train(*plan)) == pytest.approx(history, rel=1e-4)
    models = [load("run/model"), expected, load("adapter")]
    assert_same_changes(*[torch.nn.ParameterList(p for p in each.parameters() if p.requires_grad) for each in models])


@pytest.mark.parametrize(
    ("sizes", "plan", "settings"),
    [
        (ALIGNED, pins(tensor=2), {}),
        (ALIGNED, pins(data=3, zero=3, micro_batch_size=1), {}),
        (ODD, pins(tensor=4, sequence=True), {}),
        (ODD, pins(pipeline=3, micro_batch_size=2, recompute="full"), {}),
        (ODD, pins(data=2, zero=3), {"use_dora": True}),
    ],
)
def test_qlora_follows_peft(build, tmp_path, sizes, plan, settings):
    case = Case(build, tmp_path, "llama", "causal_lm", sizes, model={"path": "./adapter", "quantize": "nf4"})
    adapt(case, load_in_nf4(case), **settings)
    assert_follows_peft(case, lambda: load_in_nf4(case), plan)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bnb_4bit_use_double_quant": False, "llm_int8_skip_modules": ["lm_head", "model.layers.1.mlp"]},
        {"bnb_4bit_quant_type": "fp4"},
    ],
)
def test_a_checkpoint_that_bitsandbytes_saved_trains_as_it_is(build, tmp_path, settings):
    case = Case(build, tmp_path, "llama", "causal_lm", ALIGNED, model="./adapter")
    load_in_nf4(case, **settings).save_pretrained(tmp_path / "small")

    def load_base():
        return transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "small", device_map="cpu")

    adapt(case, load_base())
    assert_follows_peft(case, load_base, pins(tensor=2))
    case.redco.output("export", "run", "--output", "merged", "--merge-lora")
    assert "quantization_config" not in json.loads((tmp_path / "merged/config.json").read_text())
    assert case.loss_of(case.load("merged")) == pytest.approx(eval_loss(case), rel=1e-5)


def test_a_new_dora_adapter_starts_from_the_quantized_rows(build, tmp_path):
    model = {"path": "./source", "quantize": "nf4"}
    case = Case(build, tmp_path, "llama", "causal_lm", ODD, model=model, lora={"use_dora": True}, global_batch_size=10)
    first = case.redco.train(*pins(tensor=2))[0]["loss"]
    assert first == pytest.approx(eval_loss(case, "model=./source", "model.quantize=nf4"), rel=1e-5)
    case.redco.output("export", "run", "--output", "merged", "--merge-lora")
    assert case.loss_of(case.load("merged")) == pytest.approx(eval_loss(case), rel=1e-5)
    assert eval_loss(case) < first


def test_quantized_weights_take_an_eighth_and_need_an_adapter(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", devices=1)
    large = ["model.config={hidden_size: 1536, intermediate_size: 4096}", "lora.r=1"]
    wide, narrow = case.redco.plan(*large), case.redco.plan(*large, "model.quantize=nf4")
    assert narrow["parameters"] == wide["parameters"]
    assert narrow["memory"]["ranks"][0]["parameters"] < 0.135 * wide["memory"]["ranks"][0]["parameters"]
    assert "only adapted" in case.redco.refusal("plan", "job.yaml", "model.quantize=nf4")


def test_t5_keeps_the_matrices_that_transformers_keeps(build, tmp_path):
    case = Case(build, tmp_path, "t5", "seq2seq", model={"path": "./source", "quantize": "nf4"}, lora={})
    before, after = (model.encoder.block[0].layer[1].DenseReluDense for model in [case.load(), merged_untrained(case)])
    assert before.wo.weight.equal(after.wo.weight)
    assert not before.wi.weight.equal(after.wi.weight)


def test_an_export_of_a_quantized_model_is_a_plain_one(build, tmp_path):
    case = Case(build, tmp_path, "llama", "causal_lm", ALIGNED)
    load_in_nf4(case).save_pretrained(tmp_path / "small")
    case.redco.output("export", "small", "--output", "plain", "--dtype", "fp32")
    assert case.loss_of(case.load("plain")) == pytest.approx(eval_loss(case, "model=./small"), rel=1e-5)
