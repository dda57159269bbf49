"""DP-SGD: a network learns to read digits, with each row's gradient clipped and noise added. PyTorch uses Opacus."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from opacus import GradSampleModule
from opacus.accountants import RDPAccountant
from opacus.optimizers import DPOptimizer
from plain import Columns, MakeTrainer, Measures, PlainTrainer, compare, digits
from torch import Tensor, nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))

    def forward(self, image: Tensor, label: Tensor) -> Columns:
        logits = self.layers(image)
        accuracy = (logits.argmax(-1) == label).float().mean()
        return {"loss": nn.functional.cross_entropy(logits, label), "accuracy": accuracy}


class OpacusTrainer(PlainTrainer):
    def __init__(self, *arguments: Any, privacy: dict[str, float], **keys: Any) -> None:
        super().__init__(*arguments, **keys)
        self.noise, self.delta, self.accountant = privacy["noise_multiplier"], privacy["delta"], RDPAccountant()
        warnings.filterwarnings("ignore", "Full backward hook is firing")  # as it does for any first layer
        self.module = GradSampleModule(self.module)
        self.optimizer = DPOptimizer(
            self.optimizer,
            noise_multiplier=self.noise,
            max_grad_norm=self.max_grad_norm,
            expected_batch_size=self.batch_size,
        )

    def batches(self, rows: int) -> Iterable[Tensor]:
        for _ in range(0, rows, self.batch_size):
            self.accountant.step(noise_multiplier=self.noise, sample_rate=self.batch_size / rows)
            yield torch.rand(rows) < self.batch_size / rows

    def train(self, columns: Columns, epochs: int = 1, learning_rate: float | None = None) -> list[Measures]:
        steps = super().train(columns, epochs, learning_rate)
        steps[-1]["epsilon"] = self.accountant.get_epsilon(self.delta)
        return steps


def main(make_trainer: MakeTrainer, is_short: bool) -> Measures:
    train, test = digits()
    keys = {"optim": "sgd", "max_grad_norm": 1.0, "privacy": {"noise_multiplier": 2.0, "delta": 1e-5}}
    with make_trainer(Classifier(), train, learning_rate=1.0, global_batch_size=128, **keys) as trainer:
        before = trainer.evaluate(test)["eval_accuracy"]
        steps = trainer.train(train, epochs=3 if is_short else 20)
        after = trainer.evaluate(test)["eval_accuracy"]
    return {"accuracy before": before, "accuracy after": after, "epsilon": steps[-1]["epsilon"]}


if __name__ == "__main__":
    compare(main, OpacusTrainer)
