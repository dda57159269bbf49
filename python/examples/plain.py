"""What the examples share: the digits, a trainer in plain PyTorch, and a way to run a program with both trainers."""

import argparse
import copy
import functools
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import redco

Columns = dict[str, Tensor]
Measures = dict[str, float]


class PlainTrainer:
    """The methods of `redco.Trainer`, in one process."""

    def __init__(
        self,
        module: nn.Module,
        example_batch: Columns,
        learning_rate: float,
        global_batch_size: int,
        optim: str = "adamw",
        max_grad_norm: float = 1.0,
    ) -> None:
        self.module = copy.deepcopy(module)
        self.example, self.rate = example_batch, learning_rate
        self.batch_size, self.max_grad_norm = global_batch_size, max_grad_norm
        self.optimizer = {"adamw": torch.optim.Adam, "sgd": torch.optim.SGD}[optim](self.module.parameters())

    def train(self, columns: Columns, epochs: int = 1, learning_rate: float | None = None) -> list[Measures]:
        self.module.train()
        self.optimizer.param_groups[0]["lr"] = self.rate if learning_rate is None else learning_rate
        return [self.step(take(columns, rows)) for _ in range(epochs) for rows in self.batches(count(columns))]

    def batches(self, rows: int) -> Iterable[Tensor]:
        return torch.split(torch.randperm(rows), self.batch_size)

    def step(self, batch: Columns) -> Measures:
        loss = self.module(**batch)["loss"]
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.module.parameters(), self.max_grad_norm or torch.inf)
        self.optimizer.step()
        return {"loss": loss.item()}

    def evaluate(self, columns: Columns) -> Measures:
        return {f"eval_{name}": output.item() for name, output in self.run(columns).items() if output.ndim == 0}

    def predict(self, columns: Columns) -> Columns:
        unused = take(self.example, torch.zeros(count(columns), dtype=torch.long))  # forward needs every argument
        return {name: output for name, output in self.run(unused | columns).items() if output.ndim > 0}

    def run(self, columns: Columns) -> Columns:
        with torch.no_grad():
            return dict(self.module.eval()(**columns))

    def state_dict(self) -> dict[str, Tensor]:
        return copy.deepcopy(self.module.state_dict())

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.module.load_state_dict(state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


Trainer = redco.Trainer | PlainTrainer
MakeTrainer = Callable[..., Trainer]


def count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def take(columns: Columns, rows: Any) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def digits() -> tuple[Columns, Columns]:
    """1536 images to train on and 256 to test with. Each is 1 x 8 x 8, from -1 to 1."""
    data = load_digits()
    columns = {"image": torch.tensor(data.images[:, None] / 8 - 1).float(), "label": torch.tensor(data.target)}
    order = torch.randperm(len(data.target), generator=torch.Generator().manual_seed(0))
    return take(columns, order[:1536]), take(columns, order[-256:])


def compare(program: Callable[[MakeTrainer, bool], Measures], plain: MakeTrainer = PlainTrainer) -> None:
    """Runs the program with redco and in plain PyTorch, from the same seed, and prints its measures."""
    parser = argparse.ArgumentParser(description=sys.modules[program.__module__].__doc__)
    parser.add_argument("--short", action="store_true", help="train for a few seconds only")
    parser.add_argument("--devices", type=int, default=2, help="how many ranks redco starts (default: 2)")
    options = parser.parse_args()
    torch.set_num_threads(1)  # idle threads would spin on the ranks' cores
    on_ranks: MakeTrainer = functools.partial(redco.Trainer, devices=options.devices)
    results = []
    for make_trainer in (on_ranks, plain):
        torch.manual_seed(0)
        start = time.monotonic()
        results.append(program(make_trainer, options.short) | {"seconds": time.monotonic() - start})
    print(f"{'':20}{'redco':>10}{'PyTorch':>10}")
    for name in results[0]:
        print(f"{name:20}{results[0][name]:10.3f}{results[1][name]:10.3f}")
