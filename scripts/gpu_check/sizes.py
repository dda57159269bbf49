"""The shapes of the models and batches: those for a card, and tiny ones for the rehearsal."""

from dataclasses import dataclass
from typing import Any

# A job's keys, as on redco's command line.
Job = dict[str, Any]


@dataclass(frozen=True)
class LlamaShape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    intermediate: int
    vocabulary: int

    def config(self, model_type: str = "llama", *, tied: bool = False) -> dict[str, Any]:
        return {
            "model_type": model_type,
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "intermediate_size": self.intermediate,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": 8192,
            "tie_word_embeddings": tied,
        }


def llama(shape: LlamaShape, model_type: str = "llama", *, tied: bool = False) -> Job:
    return {"model": {"config": shape.config(model_type, tied=tied)}}


def gpt2(layers: int, hidden: int, heads: int, *, words: int = 50257, dropout: float = 0) -> Job:
    sizes = {"n_layer": layers, "n_embd": hidden, "n_head": heads, "vocab_size": words}
    dropouts = {"attn_pdrop": dropout, "embd_pdrop": dropout, "resid_pdrop": dropout}
    return {"model": {"config": {"model_type": "gpt2", **sizes, **dropouts}}}


def newer_family(model_type: str, shape: LlamaShape, **keys: object) -> Job:
    return {"model": {"config": shape.config(model_type) | {"head_dim": shape.hidden // shape.heads} | keys}}


def small_families(shape: LlamaShape, rows: Job) -> dict[str, Job]:
    heads = {"linear_num_key_heads": 3, "linear_num_value_heads": 6, "full_attention_interval": 2}
    return {
        "llama": llama(shape) | rows,
        "gpt-oss": newer_family("gpt_oss", shape, num_local_experts=6, num_experts_per_tok=2, sliding_window=9) | rows,
        "qwen3.5": newer_family("qwen3_5_text", shape, **heads) | rows,
    }


def batch(rows: int, length: int) -> Job:
    return {"global_batch_size": rows, "max_length": length}


def micro_batches_of(rows: int) -> Job:
    return {"parallel": {"micro_batch_size": rows}}


@dataclass(frozen=True)
class Sizes:
    small: dict[str, Job]  # with odd sizes, so that two ranks get uneven shards
    dropping: Job  # with a repeated segment of micro-batches
    small_chat_model: LlamaShape  # the CPU can follow it on rows of real lengths
    longest_chat: int  # in tokens
    lora_model: LlamaShape
    lora_steps: int
    generating_model: LlamaShape
    generated_tokens: int
    full: Job
    large_full: Job  # it fits only with bf16 weights and byte moments
    memory: Job
    gpt2_speed: Job
    short_kernels: Job  # where launches cost the most


LLAMA_3_1_8B = LlamaShape(layers=32, hidden=4096, heads=32, kv_heads=8, intermediate=14336, vocabulary=128256)
LLAMA_3_2_1B = LlamaShape(layers=16, hidden=2048, heads=32, kv_heads=8, intermediate=8192, vocabulary=128256)
QWEN_2_5_1_5B = LlamaShape(layers=28, hidden=1536, heads=12, kv_heads=2, intermediate=8960, vocabulary=151936)
QWEN_2_5_7B = LlamaShape(layers=28, hidden=3584, heads=28, kv_heads=4, intermediate=18944, vocabulary=152064)
TINY_LLAMA = LlamaShape(layers=2, hidden=48, heads=6, kv_heads=3, intermediate=144, vocabulary=2051)

CARD_SIZES = Sizes(
    small=small_families(LlamaShape(2, 384, 6, 3, 1152, 257), batch(5, 128))
    | {"gpt2": gpt2(2, 192, 3, words=257, dropout=0.1) | batch(5, 128)},
    dropping=gpt2(2, 192, 3, words=257, dropout=0.1) | batch(5, 128) | micro_batches_of(1),
    small_chat_model=LlamaShape(layers=2, hidden=256, heads=2, kv_heads=1, intermediate=768, vocabulary=2056),
    longest_chat=2048,
    lora_model=LLAMA_3_1_8B,
    lora_steps=24,
    generating_model=LLAMA_3_2_1B,
    generated_tokens=2048,
    full=llama(QWEN_2_5_1_5B, "qwen2", tied=True) | batch(512, 1024),
    large_full=llama(QWEN_2_5_7B, "qwen2") | batch(64, 1024),
    memory=gpt2(12, 768, 12) | batch(32, 1024),
    gpt2_speed=gpt2(48, 1600, 25) | batch(32, 1024) | micro_batches_of(8),
    short_kernels=gpt2(12, 768, 12) | batch(1, 512),
)
TINY_SIZES = Sizes(
    small=small_families(TINY_LLAMA, batch(5, 16)) | {"gpt2": gpt2(2, 24, 3, words=257, dropout=0.1) | batch(5, 16)},
    dropping=gpt2(2, 24, 3, words=257, dropout=0.1) | batch(5, 16) | micro_batches_of(1),
    small_chat_model=TINY_LLAMA,
    longest_chat=64,
    lora_model=TINY_LLAMA,
    lora_steps=4,
    generating_model=TINY_LLAMA,
    generated_tokens=64,
    full=llama(TINY_LLAMA, "qwen2", tied=True) | batch(16, 16),
    large_full=llama(TINY_LLAMA, "qwen2") | batch(4, 16),
    memory=gpt2(2, 32, 2, words=257) | batch(4, 16),
    gpt2_speed=gpt2(2, 32, 2, words=257) | batch(4, 16) | micro_batches_of(2),
    short_kernels=gpt2(2, 32, 2, words=257) | batch(1, 16),
)
