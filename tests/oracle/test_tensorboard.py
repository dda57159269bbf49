"""TensorBoard's own reader shows the curves of metrics.jsonl, with each step once, after a resume too."""

import os
import shutil
from pathlib import Path

import pytest
from command import Redco

event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")

TINY_MODEL = {"model_type": "gpt2", "n_layer": 1, "n_embd": 4, "n_head": 1, "vocab_size": 3}
STEPS, SAVED_STEP = 150, 130  # past 127, a step takes two bytes


def expect_curves(run: Path, lines: list[dict]) -> None:
    # Unless it is told not to, the reader itself hides the steps that stand twice.
    reader = event_accumulator.EventAccumulator(str(run / "tensorboard"), purge_orphaned_data=False).Reload()
    names = lines[0].keys() - {"step"}
    assert {"loss", "grad_norm", "learning_rate", "epoch"} <= names
    assert set(reader.Tags()["scalars"]) == {f"train/{name}" for name in names}
    for name in names:
        curve = reader.Scalars(f"train/{name}")
        assert [point.step for point in curve] == list(range(1, STEPS + 1))
        assert [point.value for point in curve] == pytest.approx([line[name] for line in lines], rel=2**-23)


def test_a_run_and_its_resumes(build, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"input_ids": [0, 1, 2]}\n' * 5)
    redco = Redco(build, tmp_path)
    redco.write_job(
        model={"config": TINY_MODEL}, dataset="rows.jsonl", devices=1, max_steps=STEPS, save_steps=SAVED_STEP
    )
    run = tmp_path / "run"
    first = redco.train()
    expect_curves(run, first)

    # What a kill leaves: events past the latest checkpoint, and perhaps a part of one.
    for lost_bytes in [0, 7]:
        (run / "summary.json").unlink()
        shutil.rmtree(run / "model")
        shutil.rmtree(run / "checkpoints" / f"step-{STEPS}", ignore_errors=True)
        (events,) = (run / "tensorboard").iterdir()
        os.truncate(events, events.stat().st_size - lost_bytes)
        lines = redco.train()
        assert lines[:SAVED_STEP] == first[:SAVED_STEP] and lines != first  # by their times
        expect_curves(run, lines)
