"""One rank of PyTorch's side of the benchmark. It trains a job as redco would, and writes the same measurements."""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from parts.jobs import CLASSES

Batch = dict[str, torch.Tensor]


def has_classes(job: dict[str, Any]) -> bool:
    return bool(job["dataset"].endswith(".jsonl"))


def load_model(job: dict[str, Any]) -> Any:
    if has_classes(job):
        return AutoModelForSequenceClassification.from_pretrained(job["model"], num_labels=CLASSES, dtype=torch.float32)
    models: Any = AutoModelForCausalLM
    if not isinstance(job["model"], str):
        return models.from_config(AutoConfig.for_model(**job["model"]["config"], use_cache=False))
    model = models.from_pretrained(job["model"], dtype=torch.float32, use_cache=False)
    if "lora" not in job:
        return model
    from peft import LoraConfig, get_peft_model

    rank = job["lora"]["r"]
    return get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))


def sharded(model: Any, ranks: int) -> Any:
    """Layer by layer. Keeping the gathered weights for the backward pass is FSDP2's fastest setting."""
    mesh = init_device_mesh("cpu", (ranks,))
    layers = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    for module in (*layers, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
    return model


def load_batches(job: dict[str, Any], rank: int, ranks: int) -> list[tuple[Batch, int]]:
    """This rank's share of the file's first batches, each with the tokens of the whole.

    Tokenizing no more than those spares PyTorch time and memory. Texts are padded to the longest that the rank has.
    """
    steps, rows = job["max_steps"], job["global_batch_size"]
    text = Path(job["dataset"]).read_text()
    tokenizer: Any = None if job.get("tokenizer") == "bytes" else AutoTokenizer.from_pretrained(job["model"])
    if not has_classes(job):
        count = steps * rows * job["max_length"]
        tokens = list(text.encode()) if tokenizer is None else tokenizer(text[: 8 * count])["input_ids"]
        shares = torch.tensor(tokens[:count]).view(steps, ranks, rows // ranks, -1)[:, rank]
        return [({"input_ids": ids, "labels": ids}, count // steps) for ids in shares]
    batches = []
    for step in range(steps):
        records = [json.loads(line) for line in text.splitlines()[step * rows : (step + 1) * rows]]
        own = records[rank::ranks]
        batch = dict(tokenizer([record["text"] for record in own], padding=True, return_tensors="pt"))
        batch["labels"] = torch.tensor([record["label"] for record in own])
        batches.append((batch, sum(len(tokenizer(record["text"])["input_ids"]) for record in records)))
    return batches


def peak_bytes() -> int:
    """As redco measures it: the peak resident memory, less the pages of mapped files."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return (int(status["VmHWM"].split()[0]) - int(status["RssFile"].split()[0])) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=json.loads)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--fsdp", action="store_true", help="FSDP2 in place of DDP")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1)
    options = parser.parse_args()
    job, folder, rank, ranks = options.job, options.folder, options.rank, options.ranks

    torch.set_num_threads(max(torch.get_num_threads() // ranks, 1))
    torch.set_flush_denormal(True)  # as redco does
    batches = load_batches(job, rank, ranks)
    model = load_model(job).train()
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", init_method=(folder / "rendezvous").as_uri(), rank=rank, world_size=ranks)
        model = sharded(model, ranks) if options.fsdp else DistributedDataParallel(model, gradient_as_bucket_view=True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=job["learning_rate"], weight_decay=0, fused=True)
    if options.compile:
        model = torch.compile(model, dynamic=has_classes(job))

    with (folder / "metrics.jsonl" if rank == 0 else Path(os.devnull)).open("w") as metrics:
        for batch, tokens in batches:
            start = time.monotonic()
            loss = model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            step = {"loss": loss.item(), "tokens": tokens, "step_seconds": time.monotonic() - start}
            print(json.dumps(step), file=metrics, flush=True)

    peaks = [peak_bytes()] * ranks
    if ranks > 1:
        dist.all_gather_object(peaks, peak_bytes())
        dist.destroy_process_group()
    if rank == 0:
        (folder / "summary.json").write_text(json.dumps({"peak_bytes": peaks}))
    os._exit(0)  # Gloo's threads can abort an orderly exit


if __name__ == "__main__":
    main()
