"""A small convolutional network, with batch norm and dropout, learns to read digits."""

from plain import Columns, MakeTrainer, Measures, compare, digits
from torch import Tensor, nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
            *(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.2), nn.Linear(32 * 4 * 4, 10)),
        )

    def forward(self, image: Tensor, label: Tensor) -> Columns:
        logits = self.layers(image)
        accuracy = (logits.argmax(-1) == label).float().mean()
        return {"loss": nn.functional.cross_entropy(logits, label), "accuracy": accuracy}


def main(make_trainer: MakeTrainer, is_short: bool) -> Measures:
    train, test = digits()
    with make_trainer(Classifier(), train, learning_rate=2e-3, global_batch_size=64) as trainer:
        before = trainer.evaluate(test)["eval_accuracy"]
        trainer.train(train, epochs=1 if is_short else 10)
        return {"accuracy before": before, "accuracy after": trainer.evaluate(test)["eval_accuracy"]}


if __name__ == "__main__":
    compare(main)
