"""A diffusion model learns to draw the digit that it is asked for. A logistic regression judges the drawings."""

import torch
from plain import Columns, MakeTrainer, Measures, Trainer, compare, count, digits
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

LEVELS, WIDTH = 20, 128
# An image at a level is cos(angle) of the clean one and sin(angle) of noise, so the last level is noise alone.
ANGLES = torch.linspace(0, torch.pi / 2, LEVELS + 1)[:, None]


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pixels, self.head = nn.Linear(64, WIDTH), nn.Linear(WIDTH, 64)
        self.levels, self.labels = nn.Embedding(LEVELS + 1, WIDTH), nn.Embedding(10, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH))
            for _ in range(2)
        )

    def forward(self, noisy: Tensor, level: Tensor, label: Tensor, clean: Tensor) -> Columns:
        hidden, condition = self.pixels(noisy), self.levels(level) + self.labels(label)
        for block in self.blocks:
            hidden = hidden + block(hidden + condition)
        guess = self.head(hidden)
        return {"loss": nn.functional.mse_loss(guess, clean), "guess": guess}


def with_noise(rows: Columns) -> Columns:
    clean, level = rows["image"].flatten(1), torch.randint(1, LEVELS + 1, (count(rows),))
    noisy = ANGLES[level].cos() * clean + ANGLES[level].sin() * torch.randn_like(clean)
    return {"noisy": noisy, "level": level, "label": rows["label"], "clean": clean}


def draw(trainer: Trainer, label: Tensor) -> Tensor:
    """DDIM: each step keeps the noise that the guess implies, and turns it down by one level."""
    image = torch.randn(len(label), 64)
    for level in range(LEVELS, 0, -1):
        columns = {"noisy": image, "level": torch.full_like(label, level), "label": label}
        guess = trainer.predict(columns)["guess"].clamp(-1, 1)
        noise = (image - ANGLES[level].cos() * guess) / ANGLES[level].sin()
        image = ANGLES[level - 1].cos() * guess + ANGLES[level - 1].sin() * noise
    return image


def main(make_trainer: MakeTrainer, is_short: bool) -> Measures:
    train, test = digits()
    judge = LogisticRegression(max_iter=1000).fit(train["image"].flatten(1), train["label"])
    held_out, asked, epochs = with_noise(test), test["label"], 3 if is_short else 150
    with make_trainer(Denoiser(), held_out, learning_rate=2e-3, global_batch_size=128) as trainer:

        def measure(when: str) -> Measures:
            recognised = judge.score(draw(trainer, asked), asked)
            return {f"loss {when}": trainer.evaluate(held_out)["eval_loss"], f"recognised {when}": recognised}

        before = measure("before")
        for done in range(epochs):
            trainer.train(with_noise(train), learning_rate=2e-3 * (1 - done / epochs))
        return before | measure("after")


if __name__ == "__main__":
    compare(main)
