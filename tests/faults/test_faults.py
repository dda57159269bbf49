"""Signals, dead and stopped ranks, numbers that are not finite, and folders that cannot be written."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from runs.watched import MPIRUN, Job, wait_until

ENDLESS = "lr_scheduler_type=constant max_steps=1000000"


def stopped_step(job: Job, text: str) -> int:
    """The step that the run says it has saved, which must be the last that it took."""
    step = int(re.search(r"stopped after step (\d+), which is saved", text)[1])
    assert job.checkpoints()[-1] == f"step-{step}" and job.metrics()[-1]["step"] == step
    assert not (job.run / "model").exists()
    return step


def check_nothing_is_lost(job: Job, words: str, under: list[str] = ()) -> None:
    """Takes an endless run a little further, and compares it with an unbroken one."""
    saved = max(int(name.removeprefix("step-")) for name in job.checkpoints() if name.startswith("step-"))
    words = f"{ENDLESS} {words} max_steps={saved + 3}".replace("max_steps=1000000", "")
    assert f"resuming after step {saved} " in job.train(words, under=under)
    job.train(f"{words} output_dir=unbroken", under=under)
    assert job.outcome() == job.outcome("unbroken")


def test_a_handful_of_random_kills(redco, monkeypatch):
    root = Path(__file__).parents[2]
    monkeypatch.setenv("PYTHONPATH", str(root / "scripts"))
    benchmark = root / "benchmarks" / "kills.py"
    text = subprocess.check_output([sys.executable, benchmark, "--redco", redco, "--kills=6", "--plans=2"], text=True)
    assert "6  kills" in text


@pytest.mark.parametrize(
    ("sign", "devices", "target"),
    [
        (signal.SIGINT, 1, "group"),
        (signal.SIGUSR1, 1, "group"),
        (signal.SIGINT, 2, "group"),
        (signal.SIGTERM, 2, "every process"),
        (signal.SIGTERM, 2, "rank 1"),
        (signal.SIGUSR1, 2, "mpirun"),
    ],
)
def test_a_signal_saves_and_exits(job, sign, devices, target):
    under = [*MPIRUN, "-n", "2"] if target == "mpirun" else []
    with job.start(f"{ENDLESS} devices={devices} max_restarts={devices - 1}", under) as started:
        started.wait_for("step 3/")
        if target == "group":
            os.killpg(started.process.pid, sign)
        elif target == "every process":
            for process in started.processes():
                os.kill(process, sign)
        else:
            os.kill(started.rank(1) if target == "rank 1" else started.process.pid, sign)
        text = started.end(128 + sign)
    stopped_step(job, text)
    assert "error" not in text and "restart 1" not in text
    if sign == signal.SIGINT:
        check_nothing_is_lost(job, f"devices={devices}")


def test_a_second_ctrl_c_ends_at_once(job):
    with job.start(f"{ENDLESS} devices=2") as started:
        started.wait_for("step 3/")
        os.kill(started.rank(1), signal.SIGSTOP)  # so that the step never ends
        started.process.send_signal(signal.SIGINT)
        started.wait_for("Ctrl-C again")
        with pytest.raises(subprocess.TimeoutExpired):
            started.process.wait(0.2)
        started.process.send_signal(signal.SIGINT)
        assert "stopped after" not in started.end(130, seconds=10)
        assert not started.processes()


def test_two_jobs_cannot_share_a_folder(job):
    with job.start(ENDLESS) as first:
        first.wait_for("step 3/")
        first.process.send_signal(signal.SIGSTOP)
        text = job.train(f"{ENDLESS} --restart", 2)
        first.process.send_signal(signal.SIGCONT)
        assert f"another job is running in {job.run} (process {first.process.pid} on" in text
    assert not (job.folder / "run.1").exists()


def test_max_restarts_carries_on_until_they_are_used_up(job):
    with job.start(f"{ENDLESS} devices=2 save_steps=5 max_restarts=1 --restart") as started:
        wait_until(lambda: list(job.run.glob("checkpoints/step-*")))
        os.kill(started.rank(1), signal.SIGKILL)
        started.wait_for("resuming after step")
        os.kill(started.rank(0), signal.SIGSEGV)
        text = started.end(1, seconds=10)
    assert f"restart 1 of 1, because rank 1 on {socket.gethostname()} was killed by signal 9" in text
    assert f"error: rank 0 on {socket.gethostname()} was killed by signal 11" in text
    check_nothing_is_lost(job, "devices=2")


@pytest.mark.parametrize("rank", [0, 1])
def test_a_stopped_rank_is_named(job, rank):
    with job.start(f"{ENDLESS} devices=2 save_steps=50", REDCO_HANG_SECONDS="2") as started:
        wait_until(lambda: list(job.run.glob("checkpoints/step-*")))
        os.kill(started.rank(rank), signal.SIGSTOP)
        text = started.end(1)
        assert not started.processes()
    assert text.count("error:") == 1 and f"rank {rank} on {socket.gethostname()} has not answered for 2" in text
    awaited = r"in step \d+ for .*(all_reduce|all_gather|reduce_scatter) of .* among ranks 0, 1|after step \d+ for a"
    assert re.search(rf"Rank {1 - rank} on \S+ is (waiting ({awaited})|saving step \d+)", text), text
    if rank == 1:
        check_nothing_is_lost(job, "devices=2")


def test_slow_work_is_no_hang(job):
    """Rank 0 waits for the job's lock, as it might for a download, for longer than a rank may be silent."""
    with job.start(ENDLESS) as first:
        first.wait_for("step 3/")
        first.process.send_signal(signal.SIGSTOP)
        with job.start(f"{ENDLESS} devices=2", [*MPIRUN, "-n", "2"], REDCO_HANG_SECONDS="1") as second:
            text = second.end(2)
        first.process.send_signal(signal.SIGCONT)
    assert "another job is running" in text and "has not answered" not in text


def test_a_gradient_that_is_not_finite_changes_nothing(job):
    untied = "model.config.tie_word_embeddings=false"
    job.train(f"{untied} max_steps=1 output_dir=source")
    file = job.folder / "source" / "model" / "model.safetensors"
    weights = load_file(file)
    weights["lm_head.weight"] = weights["lm_head.weight"] * np.float32(1e38) * np.float32(30)
    assert np.isfinite(weights["lm_head.weight"]).all()
    save_file(weights, file, {"format": "pt"})
    poisoned = f"{untied} model.path=source/model"

    assert "step 2 changed nothing" in job.train(f"{poisoned} max_steps=2")
    saved = load_file(job.run / "model" / "model.safetensors")
    assert all(np.array_equal(saved[name], weights[name]) for name in weights)
    assert "steps 3 to 7 were not finite" in job.train(f"{poisoned} save_steps=1", 1)
    assert job.checkpoints() == ["step-2"]


def test_weights_that_overflow_are_not_saved(job):
    text = job.train("learning_rate=1e39 warmup_steps=1 save_steps=1", 1)
    assert re.search(r"step 2 could not be saved: '\S+' is no longer finite", text), text
    assert job.checkpoints() == ["step-1"]


def test_a_full_disk_is_found_early_and_costs_no_checkpoint(job, make_host):
    host = make_host("small")
    job.run.mkdir()
    host.run(f"mount -t tmpfs -o size=256k disk {job.run}")
    under = host.enter(job.folder)
    assert re.search(r"has 2\d\d.* KiB free, and the run needs", job.train("save_steps=1", 1, under))
    assert not list(host.path(job.run).iterdir())
    unchecked = [*under, "env", "REDCO_DISK_CHECK_DISABLE=1"]
    assert "No space left" in job.train("save_steps=1", 1, unchecked)
    host.run(f"find {job.run} -mindepth 1 -delete")

    host.run(f"mount -o remount,size=4m {job.run}")
    with job.start(f"{ENDLESS} devices=2 save_steps=20 save_total_limit=1 logging_steps=1000000", under) as started:
        wait_until(lambda: list(host.path(job.run).glob("checkpoints/step-*")))
        while started.process.poll() is None:  # pruning frees some again
            host.run(f"cat /dev/zero >> {job.run}/filler 2>/dev/null; sleep 0.05")
        text = started.end(1)
    assert text.count("error:") == 1 and "No space left on device" in text
    (saved,) = host.path(job.run / "checkpoints").iterdir()
    assert f"The same command goes on from {job.run}/checkpoints/{saved.name}" in text

    host.run(f"rm {job.run}/filler")
    step = json.loads((saved / "manifest.json").read_text())["step"]
    words = f"lr_scheduler_type=constant max_steps={step + 3} devices=2 logging_steps=1000000"
    assert f"resuming after step {step} " in job.train(words, under=under)
    job.train(f"{words} output_dir=unbroken")
    assert job.outcome(host.path(job.run)) == job.outcome("unbroken")


def test_a_read_only_folder_is_refused_and_unharmed(job, make_host):
    job.train("lr_scheduler_type=constant max_steps=4")
    host = make_host("locked")
    host.run(f"mount --bind -o ro {job.run} {job.run}")
    assert f"cannot write in {job.run}: Read-only file system" in job.train(ENDLESS, 1, host.enter(job.folder))
    check_nothing_is_lost(job, "")


@pytest.mark.parametrize("keys", ["optim=adamw_8bit", "precision=bf16_true"])
def test_a_killed_run_that_rounds_at_random_resumes_bit_for_bit(job, keys):
    words = f"{keys} devices=2 model.config.hidden_size=72 model.config.intermediate_size=61"
    with job.start(f"{ENDLESS} {words} save_steps=2") as started:
        started.wait_for("step 9/")
        for process in started.processes():
            os.kill(process, signal.SIGKILL)
    check_nothing_is_lost(job, words)
