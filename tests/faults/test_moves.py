"""A run knows its data and its model by their contents, and one of an earlier format keeps its meaning."""

import json
import os
import shutil

import pytest
from test_delivery import command, over_a_base
from test_resume import CONSTANT, KEPT, contents

from runs.watched import Job


def test_any_edit_of_the_data_is_seen(job):
    rows = [{"input_ids": [1, 2 + index % 7, 3], "labels": [-100, 2, 3]} for index in range(3000)]

    def write_rows() -> None:
        (job.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    write_rows()
    job.train("max_steps=1")
    shutil.rmtree(job.run / "checkpoints")
    write_rows()
    assert "this run is finished" in job.train("max_steps=1")
    rows[1]["labels"][1] = 9
    write_rows()
    assert "the data or its tokenizer has changed" in job.train("max_steps=1", 2)


@pytest.fixture
def project(redco, tmp_path) -> Job:
    """A job over a model of its own, in one folder."""
    return over_a_base(Job(redco, tmp_path / "first"), "", "lr_scheduler_type: constant\nlearning_rate: 0.01\n")


def move(job: Job, name: str) -> None:
    job.folder = job.folder.rename(job.folder.with_name(name))
    job.run = job.folder / "run"


@pytest.mark.parametrize("words", ["devices=2", "lora.r=2"])
def test_a_moved_project_goes_on_whatever_its_folder_is_called(project, words):
    project.train(f"{words} max_steps=3 output_dir=unbroken")
    project.train(f"{words} max_steps=1")
    move(project, os.fsdecode(b"caf\xe9 #2"))
    project.train(f"{words} max_steps=2")
    assert "resuming after step 2" in project.train(f"{words} max_steps=3")
    assert project.metrics() == project.metrics("unbroken")
    move(project, "third")
    if "lora" in words:
        command(project, "export run --merge-lora --output merged")
    assert not [file for file in (project.run / "model").iterdir() if bytes(project.folder.parent) in file.read_bytes()]


def test_a_model_is_known_by_its_weights(project):
    project.train("max_steps=1")
    (project.folder / "base").rename(project.folder / "renamed")
    (project.folder / "rows.jsonl").rename(project.folder / "renamed.jsonl")
    moved = "max_steps=2 dataset=renamed.jsonl"
    assert "resuming after step 1" in project.train(f"{moved} model=./renamed")
    shutil.copytree(project.run / "model", project.folder / "other")
    assert "model.path was" in project.train(f"{moved} model=./other", 2)
    config = project.folder / "renamed/config.json"
    text = config.read_text()
    config.write_text(json.dumps(json.loads(text) | {"rope_theta": 5.0}))
    assert "another config.json" in project.train(f"{moved} model=./renamed", 2)
    config.write_text(json.dumps(json.loads(text), sort_keys=True))
    assert "this run is finished" in project.train(f"{moved} model=./renamed")
    shutil.copy(project.folder / "other/model.safetensors", project.folder / "renamed")
    assert "trained over other weights" in project.train(f"{moved} model=./renamed", 2)


def test_a_copy_leaves_the_original_alone(project):
    project.train("max_steps=1")
    original = contents(project.run)
    first, project.folder = project.run, shutil.copytree(project.folder, project.folder.with_name("copy"))
    assert "Use the job's own file" in command(project, "train run/spec.yaml max_steps=2", 2)
    assert "resuming after step 1" in project.train("max_steps=2")
    assert contents(first) == original


def test_a_branch_moves_with_its_origin(redco, tmp_path):
    job = Job(redco, tmp_path / "first")
    job.train(f"{CONSTANT} max_steps=1")
    branch = f"{CONSTANT} --resume-from run/checkpoints/step-1 output_dir=branch"
    job.train(f"{branch} max_steps=2")
    move(job, "second")
    assert "resuming after step 2" in job.train(f"{branch} max_steps=3")


@pytest.mark.parametrize("name", ["prompts", "windows", "adapter", "module"])
def test_a_stored_run_goes_on_as_it_would_have(redco, tmp_path, name):
    """Each was stopped after step 2, and NAME.expected.json holds the losses of its writer's unbroken run.

    The first two are of format 1. `prompts` has a prompt and a completion on a chat model, and a column that was passed
    over. `windows` has LoRA, a best step, and a folder of Windows-1252 files in two splits. `adapter` is the like of it
    in format 2. `module` is an exported one, with heads and a batch norm, whose states have the importer's shapes.
    """
    job = Job(redco, tmp_path)
    shutil.copytree(KEPT / "project", tmp_path, dirs_exist_ok=True)
    shutil.copytree(KEPT.with_name("format-2"), tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / f"{name}.yaml", tmp_path / "job.yaml")
    expected = json.loads((tmp_path / f"{name}.expected.json").read_text())
    assert "keeps this plan" in job.train("--dry-run")
    if name in ["windows", "adapter"]:
        command(job, f"export {name} --merge-lora --output merged")
        measured = json.loads(command(job, "eval job.yaml --json").splitlines()[-1])
        assert measured["eval_loss"] == pytest.approx(expected[3]["eval_loss"], rel=1e-5)
    assert "resuming after step 2" in job.train("max_steps=4")
    assert "resuming after step 4" in job.train()
    assert not list(tmp_path.rglob("*.edited"))
    found = [{key: line[key] for key in line.keys() & {"step", "loss", "eval_loss"}} for line in job.metrics(name)]
    assert found == [pytest.approx(line, rel=1e-5) for line in expected]


def test_data_as_it_is_trains_what_is_evaluated(job):
    assert "nothing is left to train on" in job.train("dataset.eval_path=rows.jsonl", 2)
    job.train("dataset.eval_path=rows.jsonl dataset.as_is=true")
    job.train("output_dir=plain")
    assert [line for line in job.metrics() if "loss" in line] == job.metrics("plain")
