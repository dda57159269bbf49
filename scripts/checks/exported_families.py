"""Exports tiny models of transformers' causal language families that redco has no file for, and trains each on two
ranks and in PyTorch."""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

from runs.exported import fault, prepare

# Each family takes those of these keys that its config has. One with a list of kinds of layer gets the first three.
SIZES = {
    "vocab_size": 101,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 32,
    "sliding_window": 5,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "ffn_dim": 80,
    "decoder_ffn_dim": 80,
    "decoder_layers": 3,
    "decoder_attention_heads": 6,
    "is_decoder": True,
    "moe_intermediate_size": 24,
    "shared_expert_intermediate_size": 24,
    "num_experts": 4,
    "num_local_experts": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
}
LATENT = {"q_lora_rank": 24, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8}
SPECIAL: dict[str, dict[str, object]] = {
    "codegen": {"num_attention_heads": 4, "rotary_dim": 4},
    "deepseek_v2": LATENT | {"num_key_value_heads": 6, "head_dim": 4, "first_k_dense_replace": 1},
    "electra": {"embedding_size": 24},
    "falcon_mamba": {"state_size": 4, "intermediate_size": 96},
    "gpt_neo": {"attention_types": [[["global", "local", "global"], 1]], "window_size": 5},
    "lfm2": {"full_attn_idxs": [1], "block_multiple_of": 8},
    "mamba": {"state_size": 4, "intermediate_size": 96},
    "rembert": {"input_embedding_size": 24, "output_embedding_size": 32},
    "rwkv": {"attention_hidden_size": 48},
}
FAMILIES = """apertus arcee bert-generation biogpt bitnet bloom camembert codegen cohere cohere2 ctrl cwm
    data2vec-text deepseek_v2 diffllama electra ernie ernie4_5 exaone4 falcon falcon_mamba gemma glm glm4 gpt_bigcode
    gpt_neo gpt_neox gpt_neox_japanese helium hunyuan_v1_dense jais2 lfm2 mamba marian mbart megatron-bert ministral
    mpt nanochat nemotron olmo olmo2 olmoe openai-gpt pegasus persimmon phi qwen2_moe rembert roberta-prelayernorm
    roformer rwkv seed_oss stablelm starcoder2 vaultgemma xglm"""


class WithLoss(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = self.inner(input_ids, attention_mask=attention_mask, labels=labels, use_cache=False).loss
        return loss


def tiny_model(family: str) -> nn.Module:
    usual = transformers.AutoConfig.for_model(family)
    names = {name: usual.attribute_map.get(name, name) for name in SIZES}
    keys = {name: size for name, size in SIZES.items() if names[name] in vars(usual)}
    # The two sides draw other masks.
    drops = [name for name, value in vars(usual).items() if "drop" in name and isinstance(value, float)]
    config = transformers.AutoConfig.for_model(family, **keys | dict.fromkeys(drops, 0.0) | SPECIAL.get(family, {}))
    model: nn.Module = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    return WithLoss(model).train()


def padded_rows() -> dict[str, Tensor]:
    ids = torch.randint(3, 101, (12, 9))
    mask = (torch.arange(9) < torch.randint(4, 10, (12, 1))).long()
    return {"input_ids": ids * mask, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=FAMILIES.split())
    parser.add_argument("--redco", type=Path, required=True)
    parser.add_argument("--keep", type=Path, help="a folder in which the exports are kept for the next time")
    parser.add_argument("--plan", default="devices=2")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    exported, alike = 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        for family in options.families:
            folder = (options.keep or Path(scratch)) / family
            try:
                torch.manual_seed(0)
                if not (folder / "metrics.json").exists():
                    prepare(folder, tiny_model(family), padded_rows())
            except Exception as error:
                print(f"{family}: PyTorch cannot export it: {str(error).splitlines()[0][:100]}", flush=True)
                continue
            problem = fault(options.redco.resolve(), folder, options.plan.split())
            print(f"{family}: {problem or 'same'}", flush=True)
            exported, alike = exported + 1, alike + (problem is None)
    print(f"{alike} of {exported} train as in PyTorch")
    return 0 if 4 * alike >= 3 * exported else 1


if __name__ == "__main__":
    sys.exit(main())
