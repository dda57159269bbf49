"""FedAvg: eight clients, each with only a few of the ten digits, train in turn, and their weights are averaged."""

import torch
from plain import Columns, MakeTrainer, Measures, compare, digits, take
from torch import Tensor, nn

CLIENTS = 8


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, image: Tensor, label: Tensor) -> Columns:
        logits = self.layers(image)
        accuracy = (logits.argmax(-1) == label).float().mean()
        return {"loss": nn.functional.cross_entropy(logits, label), "accuracy": accuracy}


def average(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The clients have as many rows each, and so the same weight."""
    return {name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]}


def main(make_trainer: MakeTrainer, is_short: bool) -> Measures:
    train, test = digits()
    shards = train["label"].argsort(stable=True).view(2 * CLIENTS, -1)
    clients = [take(train, rows) for rows in shards[torch.randperm(2 * CLIENTS)].view(CLIENTS, -1)]
    # Plain SGD has no state that could pass from one client to the next.
    with make_trainer(Classifier(), train, learning_rate=0.2, global_batch_size=32, optim="sgd") as trainer:
        before = trainer.evaluate(test)["eval_accuracy"]
        shared = trainer.state_dict()
        for _ in range(5 if is_short else 60):
            states = []
            for client in clients:
                trainer.load_state_dict(shared)
                trainer.train(client)
                states.append(trainer.state_dict())
            shared = average(states)
        trainer.load_state_dict(shared)
        return {"accuracy before": before, "accuracy after": trainer.evaluate(test)["eval_accuracy"]}


if __name__ == "__main__":
    compare(main)
