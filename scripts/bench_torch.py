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
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def load_model(job: dict[str, Any]) -> Any:
    models: Any = AutoModelForCausalLM
    if isinstance(job["model"], str):
        return models.from_pretrained(job["model"], dtype=torch.float32)
    return models.from_config(AutoConfig.for_model(**job["model"]["config"]))


def sharded(model: Any, ranks: int) -> Any:
    """Layer by layer. Keeping the gathered weights for the backward pass is FSDP2's fastest setting."""
    mesh = init_device_mesh("cpu", (ranks,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
    return model


def load_batches(job: dict[str, Any]) -> torch.Tensor:
    """The file's first rows. Tokenizing no more than those spares PyTorch time and memory."""
    shape = torch.Size((job["max_steps"], job["global_batch_size"], job["max_length"]))
    text = Path(job["dataset"]).read_text()[: 8 * shape.numel()]
    is_bytes = job.get("tokenizer") == "bytes"
    tokens = list(text.encode()) if is_bytes else AutoTokenizer.from_pretrained(job["model"])(text)["input_ids"]
    return torch.tensor(tokens[: shape.numel()]).view(shape)


def peak_bytes() -> int:
    """As redco measures it: the peak resident memory, less the pages of mapped files."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return (int(status["VmHWM"].split()[0]) - int(status["RssFile"].split()[0])) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=json.loads)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--fsdp", action="store_true", help="FSDP2 in place of DDP, for a Llama")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1)
    options = parser.parse_args()
    job, folder, rank, ranks = options.job, options.folder, options.rank, options.ranks

    torch.set_num_threads(max(torch.get_num_threads() // ranks, 1))
    torch.set_flush_denormal(True)  # as redco does
    batches = load_batches(job)
    model = load_model(job).train()
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", init_method=(folder / "rendezvous").as_uri(), rank=rank, world_size=ranks)
        model = sharded(model, ranks) if options.fsdp else DistributedDataParallel(model, gradient_as_bucket_view=True)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=job["learning_rate"], weight_decay=0, fused=True)
    if options.compile:
        model = torch.compile(model)

    with (folder / "metrics.jsonl" if rank == 0 else Path(os.devnull)).open("w") as metrics:
        for batch in batches:
            start = time.monotonic()
            rows = batch.chunk(ranks)[rank]
            loss = model(input_ids=rows, labels=rows, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            print(json.dumps({"loss": loss.item(), "step_seconds": time.monotonic() - start}), file=metrics, flush=True)

    peaks = [peak_bytes()] * ranks
    if ranks > 1:
        dist.all_gather_object(peaks, peak_bytes())
        dist.destroy_process_group()
    if rank == 0:
        (folder / "summary.json").write_text(json.dumps({"peak_bytes": peaks}))


if __name__ == "__main__":
    main()
