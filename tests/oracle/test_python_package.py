"""`redco.Trainer` does on two ranks what a loop in plain PyTorch does, and leaves nothing behind."""

import contextlib
import copy
import gc
import os
import signal
import stat
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import redco

BATCH, RATE = 6, 0.1
SGD = {"optim": "sgd", "max_grad_norm": 0, "dataset": {"shuffle": False}}


class Net(nn.Module):
    """It has a batch norm, a tie, a frozen layer, and buffers that training never changes."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(7, 8), nn.Linear(8, 7, bias=False)
        self.head.weight = self.embedding.weight
        self.frozen = nn.Linear(4, 8).requires_grad_(False)
        self.norm, self.mix = nn.BatchNorm1d(8), nn.Linear(8, 8)
        self.register_buffer("scale", torch.rand(8).bfloat16())
        self.register_buffer("version", torch.tensor([2**30 + 1]))  # float32 would round it

    def forward(self, x, token, label):
        hidden = self.norm(self.frozen(x) + self.embedding(token)) * self.scale
        logits = self.head(self.mix(hidden).tanh())
        loss = nn.functional.cross_entropy(logits, label)
        return {"loss": loss, "spread": logits.std(), "logits": logits, "best": logits.argmax(-1)}


class Line(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)

    def forward(self, x):
        return super().forward(x).square().mean()


def rows(count):
    return {"x": torch.randn(count, 4), "token": torch.randint(7, (count,)), "label": torch.randint(7, (count,))}


def batches(columns):
    for first in range(0, len(columns["x"]), BATCH):
        yield {name: column[first : first + BATCH] for name, column in columns.items()}


def train_in_pytorch(module, optimizer, columns, epochs=1):
    losses = []
    for batch in list(batches(columns)) * epochs:
        loss = module.train()(**batch)["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return pytest.approx(losses, rel=1e-4)


def losses_of(steps):
    return [step["loss"] for step in steps]


def assert_close(found, expected):
    torch.testing.assert_close(found, dict(expected), rtol=1e-3, atol=2e-5)


def descendants(parent=None):
    found = []
    for task in Path(f"/proc/{parent or os.getpid()}/task").iterdir():
        with contextlib.suppress(FileNotFoundError):
            for child in map(int, (task / "children").read_text().split()):
                found += [child, *descendants(child)]
    return found


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture(autouse=True)
def folders(build, monkeypatch):
    """Lists the trainers' folders. Every test must end with none, and with no process."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    monkeypatch.setenv("REDCO", str(build / "redco"))
    before = descendants()
    with tempfile.TemporaryDirectory() as folder:  # pytest's own paths are too long for a socket
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield lambda: list(Path(folder).glob("redco-*"))
        assert not list(Path(folder).glob("redco-*"))
    assert descendants() == before


def start(module, example, **keys):
    return redco.Trainer(module, example, **{"devices": 2, "learning_rate": RATE, "backend": "cpu"} | keys)


@pytest.mark.parametrize("parallel", [{"data": 2, "zero": 3}, {"tensor": 2}, {"pipeline": 2}], ids=str)
def test_a_loop_follows_pytorch(parallel):
    module = Net()
    twin = copy.deepcopy(module)
    optimizer = torch.optim.SGD(twin.parameters(), lr=RATE, momentum=0.9)
    with start(module, rows(BATCH), momentum=0.9, parallel=parallel, **SGD) as trainer:
        # Each new size is compiled, and the weights and the momentum must come through that.
        for count, epochs, rate in [(12, 2, None), (9, 1, 0.03), (4, 1, None)]:
            columns = rows(count)
            optimizer.param_groups[0]["lr"] = rate or RATE
            steps = trainer.train(columns, epochs, rate)
            assert losses_of(steps) == train_in_pytorch(twin, optimizer, columns, epochs)
        assert steps[-1]["step"] == 7 and steps[-1].keys() == {"step", "loss", "grad_norm", "spread"}
        assert_close(trainer.state_dict(), twin.state_dict())

        for count in [1, 13]:
            columns = rows(count)
            expected = twin.eval()(**columns)
            assert trainer.evaluate(columns)["eval_loss"] == pytest.approx(expected["loss"].item(), rel=1e-4)
            del columns["label"]
            assert_close(trainer.predict(columns), {name: expected[name] for name in ["logits", "best"]})
        assert_close(trainer.state_dict(), twin.state_dict())


def test_a_loaded_state_is_trained_on_with_the_optimizers_own():
    module, other, columns = Net(), Net(), rows(12)
    other.norm.num_batches_tracked += 40
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    with start(module, rows(BATCH), learning_rate=0.01, **SGD | {"optim": "adamw_torch"}) as trainer:
        torch.testing.assert_close(trainer.state_dict(), dict(module.state_dict()), rtol=0, atol=0)
        assert losses_of(trainer.train(columns)) == train_in_pytorch(module, optimizer, columns)
        for state in [Net().state_dict(), other.state_dict()]:
            trainer.load_state_dict(state)
            module.load_state_dict(state)
        torch.testing.assert_close(trainer.state_dict(), dict(other.state_dict()), rtol=0, atol=0)

        columns = rows(10)  # a new size, after which the frozen weights must still be the loaded ones
        assert losses_of(trainer.train(columns)) == train_in_pytorch(module, optimizer, columns)
        state = trainer.state_dict()
        assert_close(state, module.state_dict())
        assert list(state) == list(module.state_dict()) and state["head.weight"] is state["embedding.weight"]

        # An average makes reals of the integers.
        trainer.load_state_dict({name: (tensor.double() + tensor) / 2 for name, tensor in state.items()})
        torch.testing.assert_close(trainer.state_dict(), state, rtol=0, atol=0)


def test_the_module_is_left_as_it_was_and_a_part_in_eval_mode_stays_so():
    module, columns = Net(), rows(BATCH)
    module.norm.eval()
    before = copy.deepcopy(module.state_dict())
    with start(module, columns, **SGD) as trainer:
        assert losses_of(trainer.train(columns)) == pytest.approx([module(**columns)["loss"].item()], rel=1e-4)
        assert trainer.state_dict()["norm.num_batches_tracked"] == 0
    assert module.training and not module.norm.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_module_in_eval_mode_is_trained_with_its_dropout():
    class Dropping(nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).mean(), "kept": nn.functional.dropout(x, 0.5, self.training).amin()}

    module, columns = Dropping(64, 2).eval(), {"x": torch.ones(4, 64)}
    with start(module, columns) as trainer:
        assert (trainer.train(columns)[0]["kept"], trainer.evaluate(columns)["eval_kept"]) == (0, 1)
    assert not module.training


def test_columns_may_be_arrays_and_views_and_the_example_one_row(folders):
    module, values = Line(), np.random.default_rng(0).normal(size=(4, 10))
    expected = module(torch.tensor(values.T).float()).item()
    with start(module, {"x": values.T[:1]}, global_batch_size=np.int64(5)) as trainer:
        assert [file.name for file in folders()[0].glob("*.pt2")] == ["module.pt2"]
        for column in [values.T[::-1], torch.tensor(values, requires_grad=True).T]:
            assert trainer.evaluate({"x": column}) == pytest.approx({"eval_loss": expected}, rel=1e-4)
        assert len(trainer.train({"x": values.T}, epochs=3)) == 6
        assert np.isnan(trainer.evaluate({"x": values.T * 1e30})["eval_loss"])


def test_refusals_leave_the_trainer_usable(folders):
    module, columns = Net(), rows(BATCH)
    state = module.state_dict()
    with start(module, columns, **SGD) as trainer:
        files = sorted(folders()[0].iterdir())
        for call, argument, message in [
            (trainer.train, {"x": columns["x"], "token": columns["token"]}, "label"),
            (trainer.train, columns | {"x": torch.ones(BATCH, 5)}, "'x'"),
            (trainer.train, columns | {"label": columns["label"] + 7}, "label"),
            (trainer.evaluate, columns | {"x": columns["x"][:2]}, "same number of rows"),
            (trainer.predict, rows(0), "at least one"),
            (trainer.predict, {"x": columns["x"]}, "token"),
            (lambda epochs: trainer.train(columns, epochs), 0, "epochs"),
            (trainer.load_state_dict, {}, "'mix.bias' is missing"),
            (trainer.load_state_dict, state | {"extra": torch.ones(1)}, "no 'extra'"),
            (trainer.load_state_dict, state | {"mix.bias": torch.ones(3)}, r"'mix.bias' is \[3\]"),
        ]:
            with pytest.raises(redco.Error, match=message):
                call(argument)
        optimizer = torch.optim.SGD(module.parameters(), lr=RATE)
        assert losses_of(trainer.train(columns, 2)) == train_in_pytorch(module, optimizer, columns, 2)
        trainer.predict(columns)
        trainer.load_state_dict(trainer.state_dict())
        assert len(list(folders()[0].iterdir())) == len(files)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"learning_rte": 1}, "did you mean 'learning_rate'"), ({"warmup_steps": 5}, "your own loop")],
)
def test_a_bad_job_is_refused(keys, message):
    with pytest.raises(redco.Error, match=message):
        start(Line(), {"x": torch.ones(2, 4)}, **keys)


def test_an_unknown_op_is_named_with_its_line():
    class Singular(Line):
        def forward(self, x):
            return super().forward(x) + torch.linalg.svdvals(self.weight).sum()

    with pytest.raises(redco.Error, match=r"test_python_package.py:\d+.*svdvals"):
        start(Singular(), {"x": torch.ones(2, 4)})


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("REDCO", str(tmp_path / "absent"))
    with pytest.raises(redco.Error, match="REDCO is .*absent"):
        start(Line(), {"x": torch.ones(2, 4)})
    monkeypatch.delenv("REDCO")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(redco.Error, match="no redco on PATH"):
        start(Line(), {"x": torch.ones(2, 4)})


def test_only_its_user_can_enter_the_folder_and_a_forgotten_trainer_ends(folders):
    before = descendants()
    trainer = start(Line(), {"x": torch.ones(2, 4)})
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in folders()] == [0o700]
    processes = set(descendants()) - set(before)
    del trainer
    gc.collect()
    assert len(processes) == 3 and not any(map(is_running, processes))


@pytest.mark.parametrize(("victim", "message"), [(0, "status -9"), (-1, "rank 1")], ids=["launcher", "rank"])
def test_a_dead_process_is_an_error(victim, message):
    before, columns = descendants(), {"x": torch.ones(2, 4)}
    with start(Line(), columns) as trainer:
        trainer.train(columns)
        processes = [each for each in descendants() if each not in before]
        os.kill(processes[victim], signal.SIGKILL)
        with pytest.raises(redco.Error, match=message):
            trainer.train(columns, epochs=10**7)
        with pytest.raises(redco.Error, match="closed"):
            trainer.state_dict()
    deadline = time.monotonic() + 30  # orphans end a moment after their launcher
    while any(map(is_running, processes)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_an_interrupt_ends_the_ranks(folders):
    before, columns = descendants(), {"x": torch.ones(2, 4)}
    trainer = start(Line(), columns)
    processes = set(descendants()) - set(before)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        trainer.train(columns, epochs=10**7)
    signal.signal(signal.SIGINT, handler)
    assert not folders() and not any(map(is_running, processes))
