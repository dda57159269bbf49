"""MAML: a network learns weights from which one step, on one image of each of five digits, tells those five apart."""

import torch
from plain import Columns, MakeTrainer, Measures, compare, digits
from torch import Tensor, nn

WAYS, QUERIES, WIDTH, INNER_RATE = 5, 3, 64, 0.5


class Learner(nn.Module):
    """A row is a task. The inner step is part of the graph, so the outer gradient goes through it: second order."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(64, WIDTH) / 8)
        self.bias = nn.Parameter(torch.zeros(WIDTH))
        self.last = nn.Parameter(torch.randn(WIDTH, WAYS) / 64)

    def adapt(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each task's weights after a step of SGD. torch.export cannot trace this gradient, so it is written out."""
        hidden = torch.tanh(images @ self.first + self.bias)
        at_logits = ((hidden @ self.last).softmax(-1) - nn.functional.one_hot(labels, WAYS)) / labels.shape[1]
        at_hidden = at_logits @ self.last.T * (1 - hidden**2)
        return (
            self.first - INNER_RATE * images.mT @ at_hidden,
            self.bias - INNER_RATE * at_hidden.sum(1, keepdim=True),
            self.last - INNER_RATE * hidden.mT @ at_logits,
        )

    def forward(self, support: Tensor, support_label: Tensor, query: Tensor, query_label: Tensor) -> Columns:
        first, bias, last = self.adapt(support, support_label)
        logits = torch.tanh(query @ first + bias) @ last
        accuracy = (logits.argmax(-1) == query_label).float().mean()
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), query_label.flatten()), "accuracy": accuracy}


def tasks(source: Columns, rows: int) -> Columns:
    """Each names its digits in a new order, so no weights can do well without the inner step."""
    chosen = torch.rand(rows, 10).argsort()[:, :WAYS]
    is_of_digit = (source["label"] == torch.arange(10)[:, None]).float()
    picks = torch.multinomial(is_of_digit[chosen.flatten()], 1 + QUERIES).view(rows, WAYS, -1)
    images, labels = source["image"].flatten(1)[picks], torch.arange(WAYS)[:, None].expand_as(picks)
    support = {"support": images[:, :, 0], "support_label": labels[:, :, 0]}
    return support | {"query": images[:, :, 1:].flatten(1, 2), "query_label": labels[:, :, 1:].flatten(1)}


def main(make_trainer: MakeTrainer, is_short: bool) -> Measures:
    train, held_out = digits()
    test = tasks(held_out, 256)
    with make_trainer(Learner(), test, learning_rate=3e-3, global_batch_size=16) as trainer:
        before = trainer.evaluate(test)["eval_accuracy"]
        for _ in range(2 if is_short else 40):
            trainer.train(tasks(train, 512))
        return {"accuracy before": before, "accuracy after": trainer.evaluate(test)["eval_accuracy"]}


if __name__ == "__main__":
    compare(main)
