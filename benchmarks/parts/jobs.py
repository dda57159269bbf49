"""The benchmark's jobs, and the data that they train on."""

import json
from dataclasses import dataclass
from pathlib import Path

from runs.measured import DISTILGPT2, SMOLLM2, Job, llama, write_corpus

BERT = "google-bert/bert-base-uncased"
CLASSES = 4
TRAINING: Job = {"learning_rate": 5e-5, "lr_scheduler_type": "constant", "warmup_steps": 0, "dataset.shuffle": False}

SMALL: Job = {"vocab_size": 257, "hidden_size": 512, "num_hidden_layers": 4, "num_attention_heads": 8}
SMALL |= {"num_key_value_heads": 2, "head_dim": 64, "intermediate_size": 1536}
MIXTURE: Job = {"model_type": "qwen3_moe", "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
# Three layers in four have linear attention.
QWEN3_5: Job = {"model_type": "qwen3_5_text", "linear_num_key_heads": 4, "linear_num_value_heads": 8}
QWEN3_5 |= {"head_dim": 256, "num_attention_heads": 2, "num_key_value_heads": 1}


@dataclass(frozen=True)
class Benchmark:
    model: Job
    rows: int
    length: int | None = None  # unset: short texts of mixed length, each with a class
    wanted_share: float | None = None  # of the machine's rate
    has_rival: bool = True

    def job(self, folder: Path, steps: int) -> Job:
        corpus = write_corpus(folder)
        job = {**self.model, **TRAINING, "global_batch_size": self.rows, "max_steps": steps}
        if self.length:
            return {**job, "max_length": self.length, "dataset": str(corpus)}
        return {**job, "max_steps": 2 * steps, "dataset": str(write_short_texts(corpus))}

    def batch(self) -> str:
        return f"{self.rows} x {self.length:,}" if self.length else f"{self.rows} texts"


BENCHMARKS = {
    "distilgpt2": Benchmark({"model": DISTILGPT2}, 4, 128, wanted_share=0.7),
    "smollm2-135m": Benchmark({"model": SMOLLM2}, 4, 128, wanted_share=0.7),
    "small-llama": Benchmark(llama(4, 256, 8, 4, 704), 16, 256, wanted_share=0.65),
    "long-row": Benchmark({"model": SMOLLM2}, 1, 2048),
    "bert-mixed": Benchmark({"model": BERT}, 32),
    "smollm2-lora": Benchmark({"model": SMOLLM2, "lora": {"r": 16}}, 4, 128),
    "small-mixture": Benchmark({"model": {"config": SMALL | MIXTURE}, "tokenizer": "bytes"}, 8, 256),
    "small-qwen3.5": Benchmark({"model": {"config": SMALL | QWEN3_5}, "tokenizer": "bytes"}, 4, 512),
    "distilgpt2-2048": Benchmark({"model": DISTILGPT2}, 16, 128, wanted_share=0.8, has_rival=False),
    "smollm2-2048": Benchmark({"model": SMOLLM2}, 16, 128, wanted_share=0.8, has_rival=False),
}


def write_short_texts(corpus: Path) -> Path:
    """Every eleventh line that has a few words, which mixes them as shuffling would."""
    lines = [line.strip() for line in corpus.read_text().splitlines() if len(line.split()) > 2][::11]
    records = ({"text": line, "label": index % CLASSES} for index, line in enumerate(lines))
    table = corpus.with_name("texts.jsonl")
    table.write_text("".join(json.dumps(record) + "\n" for record in records))
    return table
