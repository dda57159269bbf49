"""The help, the man page, the completions and the JSON Schema, each through the program that reads it."""

import json
import os
import pty
import re
import select
import shlex
import subprocess

import jsonschema
import pytest
import yaml
from command import Redco
from conftest import ROOT

COMMANDS = ["train", "plan", "eval", "predict", "chat", "profile", "serve", "export", "data", "doctor"]
SHELL_TIMEOUT_SECONDS = 60


@pytest.fixture
def redco(build, tmp_path) -> Redco:
    return Redco(build, tmp_path)


@pytest.fixture(scope="module")
def schema(build) -> jsonschema.Draft7Validator:
    document = json.loads((build / "share/redco/job.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(document)
    return jsonschema.Draft7Validator(document)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_whose_flags_and_keys_exist(redco, schema, command):
    flags, examples = redco.output(command, "--help").split("Examples:\n")
    assert examples.strip()
    for example in examples.strip().splitlines():
        words = shlex.split(example)
        assert words[:2] == ["redco", command]
        assert all(word in flags for word in words if word.startswith("--"))
        schema.validate({key: yaml.safe_load(value) for key, value in re.findall(r"(\S+)=(\S+)", example)})


def test_the_man_page_renders_whole_and_with_no_warning(redco, build, schema):
    page = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", build / "share/man/man1/redco.1"], capture_output=True, text=True
    )
    assert (page.returncode, page.stderr) == (0, "")
    assert re.findall(r"^   ([a-z]+)$", page.stdout, re.M) == COMMANDS
    flags = {flag for command in COMMANDS for flag in re.findall(r"--[a-z-]+", redco.output(command, "--help"))}
    assert flags | set(schema.schema["definitions"]) <= set(page.stdout.split())


def test_the_schema_accepts_every_example(schema):
    jobs = sorted((ROOT / "configs").glob("*.yaml"))
    assert jobs
    for job in jobs:
        schema.validate(yaml.safe_load(job.read_text()))


@pytest.mark.parametrize(
    ("is_right", "lines"),
    [
        (True, "learning_rate: 5e-5\nmax_steps: -1\nmax_tokens: 1_000\nsave_steps: 15m\nseed: null"),
        (True, "devices: fewest\nparallel.zero: auto\nparallel: {sequence: false}\nmemory_per_device: 1.5 GiB"),
        (True, "dataset: [a.txt, b.txt]\ndataset.columns.text: body\nmodel.config.n_layer: 2\nlora: {}"),
        (True, "tactics: [data, {zero: {stage: 1, over: [d]}}, {tensor: null}, auto]"),
        (False, "learning_rte: 0.1"),
        (False, "parallel: {tensr: 2}"),
        (False, "dataset: {path: a.txt, columns: {txt: body}}"),
        (False, "global_batch_size: many"),
        (False, "global_batch_size: 1.5"),
        (False, "dataset: {path: a.txt, shuffle: [true]}"),
        (False, "parallel: 2"),
        (False, "parallel.zero: 4"),
        (False, "adam_beta1: 1"),
        (False, "precision: fp8"),
        (False, "tactics: [zero]"),
        (False, "tactics: [{tensor: {stage: 1}}]"),
    ],
)
def test_the_schema_agrees_with_the_parser(redco, schema, is_right, lines):
    job = f"model: ./absent\n{lines}\n"
    assert schema.is_valid(yaml.safe_load(job)) == is_right
    (redco.folder / "job.yaml").write_text(job)
    # A job that parses gets as far as its model's folder.
    assert ("absent" in redco.refusal("plan", "job.yaml")) == is_right


# What is typed, with a tab at each |, and the words that redco then gets.
TYPING = {
    "tr|": "train",
    "--v|": "--version",
    "train --rest|": "train --restart",
    "doctor --rest|": "doctor --rest",
    "train j|": "train job.yaml",
    "train my|": "train my job.yml",
    "train r|f|": "train runs/first.yaml",
    "train learn|1": "train learning_rate=1",
    "train job.yaml l|": "train job.yaml l",
    "train job.yaml parallel.sc|z|": "train job.yaml parallel.schedule=zero_bubble",
    "train job.yaml precision=f|devices=f|": "train job.yaml precision=fp32 devices=fewest",
    "train job.yaml dataset.packing=t|": "train job.yaml dataset.packing=true",
    "train job.yaml dataset=n|": "train job.yaml dataset=notes.txt",
    "train job.yaml tokenizer=b|": "train job.yaml tokenizer=bytes",
    "train job.yaml seed=n|": "train job.yaml seed=n",
    "plan job.yaml cluster.gpu=rtx409|": "plan job.yaml cluster.gpu=rtx4090",
    "plan job.yaml --show g|": "plan job.yaml --show graph",
    "plan job.yaml --show=p|": "plan job.yaml --show=program",
    "predict job.yaml --input n|": "predict job.yaml --input notes.txt",
    "export r|x --m|": "export runs/x --merge-lora",
}
SHELLS = {
    "bash": ("bash --norc -i", "source {share}/bash-completion/completions/redco"),
    "zsh": ("zsh -f -i", "fpath=({share}/zsh/site-functions $fpath); autoload compinit; compinit -u -D"),
}


def type_into(command: str, lines: list[str], folder) -> str:
    """Types each line at a prompt on a terminal, and returns all that the shell shows."""
    prompt = "<ready>"
    ours, theirs = pty.openpty()
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "xterm", "PS1": prompt}
    shown = ""
    with subprocess.Popen(
        ["setsid", "--ctty", *command.split()], stdin=theirs, stdout=theirs, stderr=theirs, cwd=folder, env=variables
    ) as shell:
        try:
            for number, line in enumerate(lines):
                os.write(ours, f"{line}\recho end$(({number}))\r".encode())
                while not re.search(rf"end{number}\b.*{prompt}", shown, re.S):
                    assert select.select([ours], [], [], SHELL_TIMEOUT_SECONDS)[0], shown
                    shown += os.read(ours, 1 << 16).decode(errors="replace")
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)
    return shown


@pytest.mark.parametrize("shell", SHELLS)
def test_the_shell_completes(build, tmp_path, shell):
    for name in ["job.yaml", "job.txt", "my job.yml", "notes.txt", "readme", "runs/first.yaml", "learnt.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    command, loading = SHELLS[shell]
    lines = ['redco() { echo "$*" >>got; }', loading.format(share=shlex.quote(str(build / "share")))]
    shown = type_into(command, lines + ["redco " + typed.replace("|", "\t") for typed in TYPING], tmp_path)
    assert dict(zip(TYPING, (tmp_path / "got").read_text().splitlines(), strict=True)) == TYPING, shown
