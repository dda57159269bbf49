"""Exports published models that redco has no file for, and trains three steps of each here and in PyTorch."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForImageClassification, AutoModelForSpeechSeq2Seq

from runs.exported import Columns, Recipe, fault, prepare

BATCH, ROWS = 4, 12


class Classifier(nn.Module):
    def __init__(self, name: str, **config: float) -> None:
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
            if not (folder / "metrics.json").exists():
                torch.manual_seed(0)
                prepare(folder, *MODELS[name](name), Recipe(batch=BATCH, rate=0.01))
            found = fault(args.redco.resolve(), folder, args.plan.split())
            print(f"{name}: {found or 'as in PyTorch'}", flush=True)
            faults += found is not None
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
