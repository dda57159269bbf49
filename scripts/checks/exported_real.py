"""Exports published models that redco has no file for, and trains three steps of each here and in PyTorch."""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModelForImageClassification, AutoModelForSpeechSeq2Seq

from runs.exported import Columns, Recipe, fault, prepare, train_in_pytorch

RECIPE, ROWS = Recipe(batch=4, rate=0.01), 12


class Classifier(nn.Module):
    def __init__(self, name: str, **config: Any) -> None:
        super().__init__()
        self.inner = AutoModelForImageClassification.from_pretrained(name, **config).train()

    def forward(self, pixel_values: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = self.inner(pixel_values, labels=labels).loss
        return loss


class Transcriber(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.inner = AutoModelForSpeechSeq2Seq.from_pretrained(name).eval()

    def forward(self, input_features: Tensor, labels: Tensor) -> Tensor:
        loss: Tensor = self.inner(input_features, labels=labels, use_cache=False).loss
        return loss


def images() -> Columns:
    return {"pixel_values": torch.randn(ROWS, 3, 224, 224), "labels": torch.randint(1000, (ROWS,))}


def speech() -> Columns:
    return {"input_features": torch.randn(ROWS, 80, 3000), "labels": torch.randint(50000, (ROWS, 16))}


# Random draws are off, since redco's are not PyTorch's.
MODELS: dict[str, Callable[[str], tuple[nn.Module, Columns]]] = {
    "microsoft/swin-tiny-patch4-window7-224": lambda name: (Classifier(name, drop_path_rate=0.0), images()),
    "microsoft/resnet-50": lambda name: (Classifier(name), images()),
    "openai/whisper-tiny": lambda name: (Transcriber(name), speech()),
}


def errors_beside_fp64(folder: Path, module: nn.Module, columns: Columns) -> tuple[float, float]:
    """How far redco's weights and PyTorch's lie from those of the same steps in fp64, as shares of their change."""
    wide = {name: column.double() if column.is_floating_point() else column for name, column in columns.items()}
    train_in_pytorch(module.double(), wide, RECIPE)

    def distance(file: str) -> float:
        found = load_file(folder / f"{file}.safetensors")
        return math.hypot(*((found[name] - weight).norm().item() for name, weight in module.named_parameters()))

    return distance("run/model/model") / distance("start"), distance("trained") / distance("start")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--redco", type=Path, default=Path("build/redco"))
    parser.add_argument("--plan", default="devices=2")
    parser.add_argument("--keep", type=Path, help="a folder for the jobs; any that is there is used again")
    args = parser.parse_args()
    faults = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models:
            folder = (args.keep or Path(scratch)) / name.split("/")[1]
            torch.manual_seed(0)
            module, columns = MODELS[name](name)
            if not (folder / "metrics.json").exists():
                prepare(folder, module, columns, RECIPE)
            found = fault(args.redco.resolve(), folder, args.plan.split())
            print(f"{name}: {found or 'as in PyTorch'}", flush=True)
            # Batch norms over a few rows magnify rounding, PyTorch's too.
            if found and (folder / "run/model").exists():
                ours, theirs = errors_beside_fp64(folder, module, columns)
                print(f"  beside fp64, redco is off by {ours:.2%} of the change, and PyTorch by {theirs:.2%}")
                found = found if ours > theirs else None
            faults += found is not None
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
