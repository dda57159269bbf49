"""Compares pretrained models from the hub with transformers: losses, class scores, generated tokens and their speed."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

Record = dict[str, Any]

ENCODERS = ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"]
ENCODER_DECODERS = ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-large-cnn"]
DECODERS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
VISION = ["google/vit-base-patch16-224"]
TOLERANCE = 1e-4
NEW_TOKENS = 64
TEXTS = [
    "summarize: The harbour froze in the first week of January, and the ferry stayed at its quay until March. "
    "Farmers on the outer islands drove their milk across the ice, and the school closed for nine weeks.",
    "translate English to German: The old bridge will be closed for repairs until the end of the summer.",
    "A compiler reads a program, checks it, and writes another one that",
    "Explain why the days are shorter in winter than in summer.",
]


@dataclass(frozen=True)
class Redco:
    binary: Path
    folder: Path
    model: str

    def run(self, command: str, *words: str) -> subprocess.CompletedProcess[str]:
        line = [str(self.binary), command, f"model={self.model}", "backend=cpu", "cache_dir=cache", *words]
        done = subprocess.run(line, cwd=self.folder, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"this failed: {' '.join(line)}\n{done.stderr}")
        return done

    def write(self, records: list[Record]) -> str:
        (self.folder / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return "records.jsonl"

    def loss(self, records: list[Record], *words: str) -> float:
        return float(
            json.loads(self.run("eval", f"dataset={self.write(records)}", *words, "--json").stdout)["eval_loss"]
        )

    def predict(self, source: str, *words: str) -> tuple[list[Record], float]:
        """Also gives the seconds from the first record to the last, which leave out loading the model."""
        done = self.run("predict", *words, "--input", source, "--output", "-")
        amount, unit = re.findall(r"predicted .* in ([\d.]+) ?(ms|s)", done.stderr)[0]
        return [json.loads(line) for line in done.stdout.splitlines()], float(amount) / (1000 if unit == "ms" else 1)


@dataclass(frozen=True)
class Finding:
    what: str
    result: str
    holds: bool = True


def close(what: str, error: float) -> Finding:
    return Finding(what, f"off by {error:.1e}", error <= TOLERANCE)


def mean_loss(model: Any, records: list[Record]) -> float:
    counts = [sum(label >= 0 for label in record["labels"]) for record in records]
    losses = [model(**{key: torch.tensor([ids]) for key, ids in record.items()}).loss.item() for record in records]
    return float(sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts))


def check_encoder(redco: Redco) -> Iterator[Finding]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(redco.model)
    model = transformers.AutoModelForMaskedLM.from_pretrained(redco.model)
    records = []
    for ids in tokenizer(TEXTS).input_ids:
        hidden = [tokenizer.mask_token_id if at % 5 == 2 else token for at, token in enumerate(ids)]
        records.append(
            {"input_ids": hidden, "labels": [token if at % 5 == 2 else -100 for at, token in enumerate(ids)]}
        )
    expected = mean_loss(model, records)
    filled = []
    for record in records:
        ids = torch.tensor(record["input_ids"])
        filled.append(torch.where(ids == tokenizer.mask_token_id, model(ids[None]).logits[0].argmax(-1), ids).tolist())
    for ranks in (1, 2):
        words = ["task=masked_lm", f"devices={ranks}", f"parallel.tensor={ranks}"]
        yield close(f"loss on {ranks}", abs(redco.loss(records, *words) / expected - 1))
        same = [row["prediction"] for row in redco.predict(redco.write(records), *words)[0]] == filled
        yield Finding(f"filled masks on {ranks}", "same" if same else "differ", same)


def check_vision(redco: Redco) -> Iterator[Finding]:
    (redco.folder / "images").mkdir()
    files = [redco.folder / "images" / name for name in ("a.png", "b.jpg")]
    for index, file in enumerate(files):
        bands = [Image.effect_mandelbrot((301, 240), (-2, -1, 1 - index, 1), quality) for quality in (9, 30, 90)]
        Image.merge("RGB", bands).save(file)
    processor = transformers.AutoImageProcessor.from_pretrained(redco.model)
    model = transformers.AutoModelForImageClassification.from_pretrained(redco.model)
    scores = model(**processor([Image.open(file) for file in files], return_tensors="pt")).logits.softmax(-1)
    for ranks in (1, 2):
        rows = redco.predict("images", f"devices={ranks}", f"parallel.tensor={ranks}")[0]
        errors = [
            abs(row["scores"][model.config.id2label[int(label)]] / expected[label].item() - 1)
            for row, expected in zip(rows, scores, strict=True)
            for label in expected.topk(5).indices
        ]
        yield close(f"five best scores on {ranks}", max(errors))


def generate(model: Any, prompts: list[list[int]], **settings: Any) -> list[list[int]]:
    """As one batch, which a decoder needs padded on the left."""
    side = "right" if model.config.is_encoder_decoder else "left"
    ids, mask = (
        torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, padding_side=side)
        for rows in (prompts, [[1] * len(prompt) for prompt in prompts])
    )
    output = model.generate(ids, attention_mask=mask, do_sample=False, max_new_tokens=NEW_TOKENS, **settings)
    return list(output[:, 1 if model.config.is_encoder_decoder else ids.shape[1] :].tolist())


def load_generator(name: str) -> tuple[Any, list[list[int]]]:
    loader: Any = transformers.AutoModelForCausalLM if name in DECODERS else transformers.AutoModelForSeq2SeqLM
    return loader.from_pretrained(name, dtype=torch.float32), transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS
    ).input_ids


def check_generator(redco: Redco) -> Iterator[Finding]:
    model, prompts = load_generator(redco.model)
    if model.config.is_encoder_decoder:
        records = [{"input_ids": ids, "labels": ids[len(ids) // 2 :]} for ids in prompts]
    else:
        records = [{"input_ids": ids, "labels": [-100, *ids[1:]]} for ids in prompts]
    yield close("loss", abs(redco.loss(records, "devices=1") / mean_loss(model, records) - 1))
    source = redco.write([{"input_ids": ids} for ids in prompts])
    for beams in (1, 4):
        expected = [generate(model, [prompt], num_beams=beams)[0] for prompt in prompts]
        for ranks in (1, 2):
            settings = f"generation={{max_new_tokens: {NEW_TOKENS}, num_beams: {beams}}}"
            rows = redco.predict(source, settings, f"devices={ranks}", f"parallel.tensor={ranks}")[0]
            same = [row["prediction"] for row in rows] == expected
            yield Finding(
                f"{beams} beams on {ranks}", f"{sum(map(len, expected))} tokens {'same' if same else 'differ'}", same
            )


def time_generator(redco: Redco) -> Iterator[Finding]:
    """The two sides take turns, with all the cores. Neither may stop early."""
    model, prompts = load_generator(redco.model)
    for batch in (prompts[:1], prompts * 2):
        source = redco.write([{"input_ids": ids} for ids in batch])
        settings = f"generation={{max_new_tokens: {NEW_TOKENS}, min_new_tokens: {NEW_TOKENS}}}"
        ratios = []
        for _ in range(3):
            start = time.perf_counter()
            generate(model, batch, num_beams=1, min_new_tokens=NEW_TOKENS)
            theirs = time.perf_counter() - start
            ours = redco.predict(source, settings, "devices=1")[1]
            ratios.append(theirs / ours)
        rate = len(batch) * NEW_TOKENS / ours
        yield Finding(
            f"greedy, {len(batch)} rows", f"{statistics.median(ratios):.2f} times generate; {rate:.0f} tokens/s"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--redco", type=Path, required=True)
    parser.add_argument("--speed", action="store_true", help="time greedy generation, in place of the comparisons")
    parser.add_argument("models", nargs="*", help="parts of the names of the models to check; by default, all")
    arguments = parser.parse_args()
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    checks = dict.fromkeys(ENCODER_DECODERS + DECODERS, time_generator if arguments.speed else check_generator)
    if not arguments.speed:
        checks |= dict.fromkeys(ENCODERS, check_encoder) | dict.fromkeys(VISION, check_vision)
    faults = 0
    for name, check in checks.items():
        if arguments.models and not any(part in name for part in arguments.models):
            continue
        with tempfile.TemporaryDirectory() as folder:
            for finding in check(Redco(arguments.redco.resolve(), Path(folder), name)):
                print(f"{name:43}{finding.what:24}{finding.result}{'' if finding.holds else '  FAULT'}", flush=True)
                faults += not finding.holds
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
