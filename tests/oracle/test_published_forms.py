"""Checkpoints as they are published: a text model inside a multimodal one, stacked experts, and quantized weights."""

import copy
import json

import pytest
from command import pins
from families import CONFIGS, EAGER, Case, assert_same_changes, disturb, history_of, torch, transformers
from test_reading import eval_loss, patch

peft = pytest.importorskip("peft")
safetensors = pytest.importorskip("safetensors.torch")

TOWER = {"hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 12, "depth": 1, "num_heads": 2, "out_hidden_size": 24}
QWEN_TOWER |= {"num_position_embeddings": 4, "patch_size": 2}
WRAPPERS = {
    "gemma3": ("gemma3_text", TOWER | {"image_size": 8, "patch_size": 2}, {"mm_tokens_per_image": 4}),
    "gemma4": ("gemma4_text", TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8}, {}),
    "qwen3_5": ("qwen3_5_text", QWEN_TOWER, {}),
    "qwen3_5_moe": ("qwen3_5_moe_text", QWEN_TOWER, {}),
    "mistral3": ("ministral3", TOWER | {"image_size": 8, "patch_size": 2, "head_dim": 8}, {}),
}


class Multimodal(Case):
    def __init__(self, build, folder, wrapper, **keys):
        family, tower, others = WRAPPERS[wrapper]
        super().__init__(build, folder, family, "causal_lm", **keys)
        text = super().load()
        config = transformers.AutoConfig.for_model(
            wrapper, text_config=copy.deepcopy(CONFIGS[family]), vision_config=dict(tower), **others
        )
        model = disturb(transformers.AutoModelForImageTextToText.from_config(config))
        model.model.language_model.load_state_dict(text.model.state_dict())
        model.save_pretrained(folder / "source")
        (folder / "source/preprocessor_config.json").write_text('{"size": 8}')

    def load(self, name="source"):
        loader = transformers.AutoModelForImageTextToText
        model, report = loader.from_pretrained(self.folder / name, output_loading_info=True, **EAGER)
        assert not any(report.values()), report
        return model

    @staticmethod
    def collate(rows):
        batch = Case.collate(rows)
        return batch | {"token_type_ids": torch.zeros_like(batch["input_ids"])}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_text_model_trains_and_is_saved_with_the_rest(build, tmp_path, wrapper):
    case = Multimodal(build, tmp_path, wrapper, save_steps=3)
    expected = case.load()
    history = case.train_with_pytorch(expected)
    assert history_of(case.redco.train(*pins(tensor=2))) == pytest.approx(history, rel=1e-4)
    case.redco.output("export", "run/checkpoints/step-3", "--output", "exported")
    for folder in ["run/model", "exported"]:
        found = case.load(folder)
        assert_same_changes(found, expected, case.load())
        for name, weight in expected.state_dict().items():
            assert "language_model" in name or "lm_head" in name or torch.equal(found.state_dict()[name], weight)
        assert (tmp_path / folder / "preprocessor_config.json").read_text() == '{"size": 8}'


@pytest.mark.parametrize("wrapper", ["gemma3", "qwen3_5_moe"])
def test_an_adapter_of_the_text_model_loads_in_peft_and_merges(build, tmp_path, wrapper):
    case = Multimodal(build, tmp_path, wrapper, lora={"r": 2}, devices=1)
    case.redco.train()
    loss = eval_loss(case)
    assert loss < case.loss_of(case.load())
    adapted = peft.PeftModel.from_pretrained(case.load(), tmp_path / "run/model")
    assert case.loss_of(adapted) == pytest.approx(loss, rel=1e-5)
    case.redco.output("export", "run", "--output", "merged", "--merge-lora")
    assert case.loss_of(case.load("merged")) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "granitemoe", "qwen3_5_moe_text"])
@pytest.mark.parametrize("is_as_loaded", [False, True])
def test_experts_load_singly_or_stacked(build, tmp_path, family, is_as_loaded):
    case = Case(build, tmp_path, family, "causal_lm")
    model = case.load()
    model.save_pretrained(tmp_path / "source", save_original_format=not is_as_loaded)
    case.redco.train(*pins(data=2, expert=2), "learning_rate=0", "max_steps=1")
    assert case.loss_of(case.load("run/model")) == case.loss_of(model)
    assert eval_loss(case) == pytest.approx(case.loss_of(model), rel=1e-5)


def assert_trains_as(case, quantized, plain, settings):
    """`plain` has the values that the tensors in `quantized` stand for."""
    weights = case.folder / "source/model.safetensors"
    safetensors.save_file(plain, weights, {"format": "pt"})
    start, expected = case.load(), case.load()
    safetensors.save_file(quantized, weights, {"format": "pt"})
    patch(case.folder / "source/config.json", quantization_config=settings)
    history = case.train_with_pytorch(expected)
    assert history_of(case.redco.train(*pins(tensor=2), "save_dtype=fp32")) == pytest.approx(history, rel=1e-4)
    assert "quantization_config" not in json.loads((case.folder / "run/model/config.json").read_text())
    assert_same_changes(case.load("run/model"), expected, start)


def test_mxfp4_is_widened_as_transformers_widens_it(build, tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    case = Case(build, tmp_path, "gpt_oss", "causal_lm", {"hidden_size": 64, "intermediate_size": 32})
    plain = safetensors.load_file(tmp_path / "source/model.safetensors")
    quantized = dict(plain)
    for name in [name for name in plain if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = quantized.pop(name).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, blocks.shape[:3], dtype=torch.uint8)
        quantized |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks, scales).float()
    assert_trains_as(case, quantized, plain, {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]})


def test_block_fp8_is_widened(build, tmp_path):
    sizes = {"hidden_size": 144, "intermediate_size": 200, "moe_intermediate_size": 130, "num_hidden_layers": 2}
    case = Case(build, tmp_path, "deepseek_v3", "causal_lm", sizes, learning_rate=0.2)
    plain = safetensors.load_file(tmp_path / "source/model.safetensors")
    quantized = dict(plain)
    for name in [name for name in plain if name.endswith("_proj.weight")]:
        rows, columns = plain[name].shape
        scales = (1 + torch.rand(-(-rows // 128), -(-columns // 128))) / 300
        elements = (plain[name] * 100).to(torch.float8_e4m3fn)
        quantized |= {name: elements, f"{name}_scale_inv": scales}
        spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :columns]
        plain[name] = (elements.float() * spread).bfloat16().float()
    settings = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
    assert_trains_as(case, quantized, plain, settings)
