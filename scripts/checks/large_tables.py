"""A recommender with 26 tables: how evenly its plans fill the ranks, and what ten times the rows cost a step."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from runs.exported import export

TABLES, WIDTH, BATCH, STEPS = 26, 16, 512, 40


class Recommender(nn.Module):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, WIDTH) for rows in sizes)
        self.bottom = nn.Sequential(nn.Linear(13, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        self.top = nn.Sequential(nn.Linear((len(sizes) + 1) ** 2, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, numbers: Tensor, ids: Tensor, clicked: Tensor) -> Tensor:
        rows = torch.stack([self.bottom(numbers), *(table(ids[:, i]) for i, table in enumerate(self.tables))], dim=1)
        return F.binary_cross_entropy_with_logits(self.top((rows @ rows.mT).flatten(1)).squeeze(1), clicked)


def write_job(folder: Path, most_rows: int) -> Path:
    sizes = [round(10 * (most_rows / 10) ** (index / (TABLES - 1))) for index in range(TABLES)]
    count = BATCH * STEPS
    ids = torch.stack([torch.randint(rows, (count,)) for rows in sizes], dim=1)
    columns = {"numbers": torch.randn(count, 13), "ids": ids, "clicked": torch.randint(2, (count,)).float()}
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "net.pt2").exists():
        export(Recommender(sizes), columns, folder / "net.pt2")
    save_file(columns, folder / "rows.safetensors")
    job = {"model": "net.pt2", "dataset": "rows.safetensors", "optim": "adagrad", "learning_rate": 0.01}
    (folder / "job.yaml").write_text(json.dumps(job | {"global_batch_size": BATCH, "logging_steps": 1}))
    return folder


def run(redco: Path, folder: Path, *words: str) -> str:
    return subprocess.run([redco, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def step_seconds(redco: Path, folder: Path, devices: int) -> float:
    run(redco, folder, "train", "job.yaml", f"devices={devices}", "backend=cpu", "output_dir=run", "--restart")
    lines = (folder / "run/metrics.jsonl").read_text().splitlines()
    return float(statistics.median(json.loads(line)["step_seconds"] for line in lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redco", type=Path, default=Path("build/redco"))
    parser.add_argument("--keep", type=Path, help="a folder in which the exports are kept for the next time")
    args = parser.parse_args()
    redco = args.redco.resolve()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (write_job((args.keep or Path(scratch)) / str(rows), rows) for rows in (10**6, 10**7))
        for devices in ["2", "3", "4", "8", "fewest"]:
            words = ["cluster.gpu=rtx4090", f"devices={devices}", "memory_per_device=3GiB", "parallel.offload=false"]
            plan = json.loads(run(redco, large, "plan", "job.yaml", *words, "--json"))
            peaks = [rank["peak_bytes"] for rank in plan["memory"]["ranks"]]
            fullest = max(peaks) / statistics.mean(peaks)
            print(f"devices={devices}: {len(peaks)} ranks, the fullest at {fullest:.3f} of the mean", flush=True)
        for ranks in (1, 2):
            ratios = [step_seconds(redco, large, ranks) / step_seconds(redco, small, ranks) for _ in range(3)]
            print(f"on {ranks}, ten times the rows make a step {statistics.median(ratios):.2f} times as slow")


if __name__ == "__main__":
    main()
