"""Greedy and beam search give the tokens of transformers' `generate`, and sampling has its probabilities."""

import json
import random
import subprocess
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORDS, STATES = 24, 53

MODEL_SETTINGS = {
    "eos_token_id": [2, 2, [2, 5], [1, 2, 7]],
    "min_length": [3, 9],
    "min_new_tokens": [0, 4],
    "repetition_penalty": [0.8, 1.5],
    "no_repeat_ngram_size": [1, 2, 3],
    "length_penalty": [-1.0, 0.0, 0.6, 2.0],
    "early_stopping": [True, False, "never"],
    "forced_bos_token_id": [0],
    "forced_eos_token_id": [2],
}
JOB_SETTINGS = {"min_new_tokens": [0, 3], "repetition_penalty": [1.0, 1.3], "no_repeat_ngram_size": [0, 2]}


class ToyModel(transformers.GPT2LMHeadModel):
    """The one in decoding_tool.cpp."""

    table: torch.Tensor

    def forward(self, input_ids, **_):
        states = torch.zeros(len(input_ids), dtype=torch.long)
        for tokens in input_ids.T:
            states = (states * 31 + tokens + 1) % STATES
        logits = self.table[states] * (1 + input_ids.shape[1] / 64)
        return transformers.modeling_outputs.CausalLMOutput(logits=logits[:, None])


@pytest.fixture(scope="module")
def model() -> ToyModel:
    sizes = {"vocab_size": WORDS, "n_embd": 2, "n_head": 1, "n_layer": 1, "bos_token_id": None, "eos_token_id": None}
    return ToyModel(transformers.GPT2Config(**sizes)).eval()


def draw_table(seed: int) -> list[list[float]]:
    table = 2 * torch.randn(STATES, WORDS, generator=torch.Generator().manual_seed(seed))
    table[:, 2] += seed % 4  # so that sequences end early and late
    return table.tolist()


def draw_case(seed: int, beams: int) -> dict:
    draw = random.Random(seed)
    config = {key: draw.choice(values) for key, values in MODEL_SETTINGS.items() if draw.random() < 0.5}
    if seed % 10 != 0:
        config.setdefault("eos_token_id", 2)
    spec = {key: draw.choice(values) for key, values in JOB_SETTINGS.items() if draw.random() < 0.2}
    spec |= {"num_beams": beams, "max_new_tokens": draw.choice([1, 2, 7, 14, 14])}
    prompt = draw.choices(range(WORDS), k=draw.choice([1, 1, 5]))
    return {"spec": spec, "config": config, "table": draw_table(seed), "prompt": prompt, "keys": 1}


def ours(build: Path, cases: list[dict]) -> list[list[list[int]]]:
    lines = "".join(json.dumps(case | {"config": json.dumps(case["config"])}) + "\n" for case in cases)
    done = subprocess.run([build / "decoding_tool"], input=lines, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def theirs(model: ToyModel, case: dict):
    model.table = torch.tensor(case["table"])
    prompt = torch.tensor([case["prompt"]])
    options = {"use_cache": False, "return_dict_in_generate": True, "output_scores": True}
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), **case["config"] | case["spec"] | options)


@pytest.mark.filterwarnings("ignore:Unfeasible length constraints")
@pytest.mark.parametrize("beams", [1, 2, 4])
def test_searches_give_the_same_tokens(build, model, beams):
    cases = [draw_case(1000 * beams + seed, beams) for seed in range(150)]
    for case, (tokens,) in zip(cases, ours(build, cases), strict=True):
        expected = theirs(model, case).sequences[0, len(case["prompt"]) :].tolist()
        assert tokens == expected, (case["spec"], case["config"], case["prompt"])


@pytest.mark.parametrize(
    ("spec", "config"),
    [
        ({}, {}),
        ({"temperature": 2.0}, {"temperature": 0.1, "top_k": 5}),
        ({"top_k": 0}, {"temperature": 1.5, "top_p": 0.8}),
        ({"top_p": 0.9}, {"temperature": 3.0, "top_k": 9, "repetition_penalty": 2.0}),
        ({"top_p": 0.01}, {"eos_token_id": 2, "min_new_tokens": 1}),
    ],
)
def test_samples_have_the_same_probabilities(build, model, spec, config):
    draws = 20000
    spec = spec | {"do_sample": True, "max_new_tokens": 1}
    case = {"spec": spec, "config": config, "table": draw_table(3), "prompt": list(range(9)), "keys": draws}
    counts = torch.bincount(torch.tensor(ours(build, [case])[0])[:, 0], minlength=WORDS)
    probabilities = theirs(model, case).scores[0][0].double().softmax(0)
    deviations = (draws * probabilities * (1 - probabilities)).sqrt()
    assert ((counts - draws * probabilities).abs() <= 4.5 * deviations).all(), (counts, draws * probabilities)
