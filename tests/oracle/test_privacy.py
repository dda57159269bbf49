"""DP-SGD equals Opacus: each row's gradient is clipped, the noise has its size, and epsilon is the accountant's."""

import copy
import json
import shutil

import pytest
from command import Redco, pins

torch = pytest.importorskip("torch")
opacus = pytest.importorskip("opacus")

from safetensors.torch import load_file  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from runs.exported import Recipe, export, prepare  # noqa: E402

ONE = pins()
ROWS, WIDTH = 40, 2000


@pytest.fixture
def redco(build, tmp_path):
    torch.manual_seed(0)
    return Redco(build, tmp_path)


def weights_in(redco, run="run"):
    return load_file(redco.folder / run / "model/model.safetensors")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.see = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.Tanh(), nn.AvgPool2d(2), nn.Flatten())
        self.embedding = nn.Embedding(6, 4)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4)) for _ in range(2)
        )
        self.head = nn.Linear(4, 3)

    def forward(self, image, words, label):
        x = self.embedding(words) + self.see(image)[:, None]
        for layer in [*self.layers, self.layers[1]]:
            x = x + layer(x)
        return functional.cross_entropy(self.head(x.mean(1)), label)


def test_rows_are_clipped_as_in_opacus(redco):
    module = Mixed()
    columns = {"image": torch.randn(10, 1, 4, 4), "words": torch.randint(6, (10, 5)), "label": torch.randint(3, (10,))}
    recipe = Recipe(clip=3, keys={"privacy": {"noise_multiplier": 0}})
    prepare(redco.folder, module, columns, recipe)
    wrapped = opacus.GradSampleModule(module)
    sgd = torch.optim.SGD(module.parameters(), recipe.rate)
    optimizer = opacus.optimizers.DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=3, expected_batch_size=5)
    clipped = 0
    for first in [0, 5]:
        wrapped(**{name: column[first : first + 5] for name, column in columns.items()}).backward()
        clipped += (torch.cat([each.flatten(1) for each in optimizer.grad_samples], 1).norm(dim=1) > 3).sum()
        optimizer.step()
        optimizer.zero_grad()
    assert 0 < clipped < 10
    for number, plan in enumerate([ONE, pins(data=2, zero=3), pins(tensor=2), pins(pipeline=2)]):
        redco.train(*plan, into=f"run{number}")
        torch.testing.assert_close(weights_in(redco, f"run{number}"), dict(module.state_dict()), rtol=1e-5, atol=1e-6)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.places = nn.Embedding(6, 8, padding_idx=0), nn.Parameter(torch.randn(4, 8))
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)

    def forward(self, words):
        logits = self.layer(self.embedding(words) + self.places) @ self.embedding.weight.T
        return functional.cross_entropy(logits.mT, words.flip(1)) + 0.1 * self.places.square().sum()


def test_attention_tied_weights_and_a_penalty_are_clipped_row_by_row(redco):
    module, words = Attending(), torch.randint(6, (5, 4))
    prepare(redco.folder, module, {"words": words}, Recipe(keys={"privacy": {"noise_multiplier": 0}}))
    expected = copy.deepcopy(dict(module.state_dict()))
    for row in words:
        module.zero_grad()
        module(row[None]).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        for name, parameter in module.named_parameters():
            expected[name] -= 0.1 * parameter.grad / len(words)
    redco.train(*pins(data=2))
    torch.testing.assert_close(weights_in(redco), expected, rtol=1e-5, atol=1e-6)


class Marks(nn.Module):
    """A row's gradient is one in its own place of `count`, and none in the others' weights, which get only noise."""

    def __init__(self):
        super().__init__()
        self.count = nn.Parameter(torch.zeros(ROWS))
        self.left, self.right = (nn.Parameter(torch.zeros(WIDTH, 2)) for _ in range(2))

    def forward(self, number):
        nothing = 0 * number[:, None].expand(-1, 2).float()
        return (nothing @ self.left.T + nothing @ self.right.T).sum(1).mean() - self.count[number].mean()


@pytest.fixture(scope="module")
def marks_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marks")
    prepare(folder, Marks(), {"number": torch.arange(ROWS)}, Recipe(batch=4, rate=1, clip=2))
    return folder


@pytest.fixture
def marks(redco, marks_folder):
    shutil.copytree(marks_folder, redco.folder, dirs_exist_ok=True)
    return redco


# The noise and the sample follow no seed. Each bound on them is six deviations wide, and fails once in 10^8 runs.
@pytest.mark.parametrize("plan", [ONE, pins(data=2, zero=0), pins(data=2, zero=3)], ids=["one", "data", "zero3"])
def test_the_noise_is_gaussian_of_its_size_and_never_the_same(marks, plan):
    draws = []
    for run in ["first", "second"]:
        marks.train(*plan, "privacy.noise_multiplier=1.5", "max_steps=9", into=run)
        weights = weights_in(marks, run)
        draws += [
            half.flatten() / (9**0.5 * 1.5 * 2 / 4) for name in ["left", "right"] for half in weights[name].chunk(2)
        ]
    draws = torch.stack(draws).double()
    error = 6 / draws.numel() ** 0.5
    assert draws.mean().item() == pytest.approx(0, abs=error)
    assert draws.square().mean().item() == pytest.approx(1, abs=2**0.5 * error)
    assert (draws.corrcoef() - torch.eye(len(draws))).abs().max() < 6.5 / WIDTH**0.5


def test_rows_are_sampled_independently_at_the_rate_that_is_accounted_for(marks):
    logged = marks.train(*pins(data=2), "privacy.noise_multiplier=0", "dataset.shuffle=true", "max_steps=400")
    counts = 4 * weights_in(marks)["count"]
    torch.testing.assert_close(counts, counts.round(), rtol=0, atol=1e-3)
    assert counts.sum().item() == pytest.approx(1600, abs=6 * (1600 * 0.9) ** 0.5)
    assert counts.min() > 0 and counts.std() > 2  # epochs would use all rows equally often
    assert len({line["grad_norm"] for line in logged}) > 5


def epsilon_of(history, delta=1e-5):
    """For (noise, sampling rate, steps) in turn."""
    accountant = opacus.accountants.RDPAccountant()
    accountant.history = history
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize(("noise", "batch", "delta"), [(1.1, 4, 1e-5), (0.4, 1, 1e-3), (6, 15, 1e-7), (2, 64, 1e-5)])
def test_epsilon_is_that_of_opacus(marks, noise, batch, delta):
    job = [f"privacy.noise_multiplier={noise}", f"privacy.delta={delta}", f"global_batch_size={batch}"]
    logged = marks.train(*ONE, *job, "dataset.shuffle=true", "max_steps=30")
    for steps in [1, 30]:
        expected = epsilon_of([(noise, min(batch / ROWS, 1), steps)], delta)
        assert logged[steps - 1]["epsilon"] == pytest.approx(expected, rel=1e-5)


def test_without_sampling_each_epoch_counts_as_one_step_on_all_rows(marks):
    logged = marks.train(*ONE, "privacy.noise_multiplier=3", "max_steps=11")
    expected = [epsilon_of([(3, 1, 1)])] * 10 + [epsilon_of([(3, 1, 2)])]
    assert [line["epsilon"] for line in logged] == pytest.approx(expected, rel=1e-5)


SAMPLED = [*ONE, "dataset.shuffle=true", "privacy.noise_multiplier=1"]


def test_epsilon_goes_on_when_a_run_resumes(marks):
    marks.train(*SAMPLED, "max_steps=5")
    assert marks.train(*SAMPLED, "max_steps=8")[-1]["epsilon"] == pytest.approx(epsilon_of([(1, 0.1, 8)]), rel=1e-5)


@pytest.mark.parametrize(
    ("change", "later"), [("privacy.noise_multiplier=5", (5, 0.1, 3)), ("global_batch_size=2", (1, 0.05, 3))]
)
def test_a_branch_counts_the_steps_before_it_as_they_were_or_is_refused(marks, change, later):
    marks.train(*SAMPLED, "max_steps=5")
    words = [*SAMPLED, change, "max_steps=8", "--resume-from", "run/checkpoints/step-5"]
    done = marks.run("train", "job.yaml", *words, "output_dir=branch")
    if done.returncode == 2:
        assert change.split("=")[0] in done.stderr
        return
    last = json.loads((marks.folder / "branch/metrics.jsonl").read_text().splitlines()[-1])
    assert last["epsilon"] == pytest.approx(epsilon_of([(1, 0.1, 5), later]), rel=1e-5)


class Weighted(nn.Linear):
    def forward(self, x, label):
        return functional.cross_entropy(super().forward(x), label, torch.tensor([1.0, 9.0]))


def test_class_weights_are_not_lost_in_silence(redco):
    """Two rows are alike but for their classes, so from zero only the weights make a gradient."""
    module = Weighted(1, 2, bias=False)
    nn.init.zeros_(module.weight)
    prepare(redco.folder, module, {"x": torch.ones(4, 1), "label": torch.arange(4) % 2}, Recipe(clip=100))
    done = redco.run("train", "job.yaml", *ONE, "privacy.noise_multiplier=0")
    assert "weight" in done.stderr.replace(str(redco.folder), "") or weights_in(redco)["weight"][1] > 0.01


class Coupled(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.linear, self.finish = nn.Linear(3, 3), finish

    def forward(self, x):
        return self.finish(self.linear(x)).square().mean()


COUPLINGS = {
    "batch_norm": nn.BatchNorm1d(3),
    "batch_norm_without_statistics": nn.BatchNorm1d(3, track_running_stats=False),
    "contrastive": lambda y: y @ y.T,
    "softmax_over_rows": lambda y: y.softmax(0),
    "mixup": lambda y: y + y.flip(0),
    "running_sum": lambda y: y.cumsum(0),
    "first_row": lambda y: y - y[0],
    "square_of_a_mean": lambda y: y.mean(0),
}


@pytest.mark.parametrize("name", COUPLINGS)
def test_a_module_that_mixes_rows_is_refused(marks, name):
    export(Coupled(COUPLINGS[name]), {"x": torch.randn(5, 3)}, marks.folder / "net.pt2")
    (marks.folder / "rows.jsonl").write_text('{"x": [1, 2, 3]}\n' * 8)
    message = marks.refusal("train", "job.yaml", *SAMPLED, "dataset.path=rows.jsonl")
    assert "mixes rows" in message and "GroupNorm" in message
