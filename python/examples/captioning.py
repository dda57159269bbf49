"""A convolutional encoder and a transformer decoder learn to caption a strip of one to three digits, word by word."""

import torch
from plain import Columns, MakeTrainer, Measures, Trainer, compare, count, digits
from torch import Tensor, nn

START, END, PADDING = 10, 11, -100  # the other words are the ten digits
PLACES, WIDTH = 3, 64


class Captioner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.GELU(), nn.Conv2d(8, WIDTH, 8, stride=8))
        self.places = nn.Parameter(torch.randn(PLACES, WIDTH))
        self.words = nn.Embedding(END + 1, WIDTH)
        self.positions = nn.Parameter(torch.randn(PLACES + 1, WIDTH))
        self.decoder = nn.TransformerDecoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.0, batch_first=True, norm_first=True)
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, END + 1))

    def forward(self, image: Tensor, prefix: Tensor, caption: Tensor) -> Columns:
        seen = self.encoder(image).flatten(2).transpose(1, 2) + self.places
        mask = nn.Transformer.generate_square_subsequent_mask(PLACES + 1)
        logits = self.head(self.decoder(self.words(prefix) + self.positions, seen, mask, tgt_is_causal=True))
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), caption.flatten()), "next": logits.argmax(-1)}


def strips(source: Columns, rows: int) -> Columns:
    chosen, lengths = torch.randint(count(source), (rows, PLACES)), torch.randint(1, PLACES + 1, (rows, 1))
    is_blank = torch.arange(PLACES) >= lengths
    images = source["image"][chosen].masked_fill(is_blank[..., None, None, None], -1)
    words = source["label"][chosen].masked_fill(is_blank, END)
    prefix = nn.functional.pad(words, (1, 0), value=START)
    caption = nn.functional.pad(words, (0, 1), value=END).masked_fill(prefix == END, PADDING)
    return {"image": torch.cat(images.unbind(1), -1), "prefix": prefix, "caption": caption}


def exact_share(trainer: Trainer, test: Columns) -> float:
    """Decodes greedily. The mask hides the words that are not written yet."""
    words = torch.full((count(test), PLACES + 2), START)
    for place in range(PLACES + 1):
        words[:, place + 1] = trainer.predict({"image": test["image"], "prefix": words[:, :-1]})["next"][:, place]
    return ((words[:, 1:] == test["caption"]) | (test["caption"] == PADDING)).all(1).float().mean().item()


def main(make_trainer: MakeTrainer, is_short: bool) -> Measures:
    train, held_out = digits()
    test, rounds = strips(held_out, 512), 2 if is_short else 20
    with make_trainer(Captioner(), test, learning_rate=3e-3, global_batch_size=64) as trainer:
        before = exact_share(trainer, test)
        for done in range(rounds):
            trainer.train(strips(train, 2560), learning_rate=3e-3 * (1 - done / rounds))
        return {"exact before": before, "exact after": exact_share(trainer, test)}


if __name__ == "__main__":
    compare(main)
