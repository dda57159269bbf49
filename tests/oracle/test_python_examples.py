"""The short form of each program in python/examples learns on two ranks, as it does in plain PyTorch."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).resolve().parents[2] / "python/examples"
# Each one's measure, and the least by which it must rise.
GAINS = {
    "captioning": ("exact", 0.6),
    "cnn": ("accuracy", 0.6),
    "ddpg": ("return", 100),
    "diffusion": ("recognised", 0.6),
    "dp_sgd": ("accuracy", 0.5),
    "fedavg": ("accuracy", 0.4),
    "maml": ("accuracy", 0.1),
    "ppo": ("return", 50),
}


@pytest.fixture(autouse=True)
def environment(build, monkeypatch):
    monkeypatch.setenv("REDCO", str(build / "redco"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.syspath_prepend(EXAMPLES)


def test_each_is_listed_and_shorter_than_redcos_shortest():
    lengths = {file.stem: len(file.read_text().splitlines()) for file in EXAMPLES.glob("*.py")}
    assert lengths.keys() == GAINS.keys() | {"plain"} and all(lengths[name] < 108 for name in GAINS)


@pytest.mark.parametrize("name", GAINS)
def test_it_learns(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--short"])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")  # in this process, which has PyTorch loaded
    lines = [line.rsplit(maxsplit=2) for line in capsys.readouterr().out.splitlines()[1:]]
    table = {label: (float(ours), float(theirs)) for label, ours, theirs in lines}
    measure, gain = GAINS[name]
    before, after = table[f"{measure} before"], table[f"{measure} after"]
    assert before[0] == pytest.approx(before[1], rel=0.01, abs=0.01), table
    assert min(after) > before[0] + gain, table
    if name == "dp_sgd":
        assert table["epsilon"][0] == pytest.approx(table["epsilon"][1], abs=0.002)


def test_mamls_inner_step_is_autograds():
    import maml

    learner, task = maml.Learner(), maml.tasks(maml.digits()[0], 1)
    weights = list(learner.parameters())

    def loss_of(first, bias, last, part):
        logits = torch.tanh(task[part][0] @ first + bias) @ last
        return torch.nn.functional.cross_entropy(logits, task[f"{part}_label"][0])

    inner = torch.autograd.grad(loss_of(*weights, "support"), weights, create_graph=True)
    adapted = [weight - maml.INNER_RATE * gradient for weight, gradient in zip(weights, inner, strict=True)]
    expected = torch.autograd.grad(loss_of(*adapted, "query"), weights)
    torch.testing.assert_close(torch.autograd.grad(learner(**task)["loss"], weights), expected)
