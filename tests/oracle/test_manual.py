"""All that the README and docs/ show is so, and they leave nothing out. docs/contributing.md has the rules."""

import json
import re
import shlex
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from command import Redco
from stand_ins import ROOT, add_stand_ins, train_models

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# They take many seconds, whatever the job.
MEASURING = {"doctor", "profile"}


@dataclass(frozen=True)
class Page:
    path: Path

    @property
    def text(self) -> str:
        return self.path.read_text()

    @property
    def prose(self) -> str:
        return FENCE.sub("", self.text)

    @property
    def spans(self) -> list[str]:
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    def blocks(self, *languages: str) -> list[str]:
        return [block for language, block in FENCE.findall(self.text) if language in languages]

    def shell_lines(self) -> list[str]:
        return [re.sub(r"\s+#.*", "", line) for block in self.blocks("sh") for line in block.splitlines()]

    def anchors(self) -> set[str]:
        headings = re.findall(r"^#+ (.*)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


PAGES = [Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]]
SPANS = {span for page in PAGES for span in page.spans}
JOB_FILES = {
    named[1]: block for page in PAGES for block in page.blocks("yaml") if (named := re.match(r"# (\S+\.yaml)\n", block))
}
# The spec's own test holds this table to the parser's.
KEYS = set(re.findall(r"^\| `([\w.]+)` \|", (ROOT / "docs/spec.md").read_text().split("## Schedules")[0], re.MULTILINE))
SECTIONS = {key.split(".")[0] for key in KEYS if "." in key}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.path.stem)


@pytest.fixture(scope="module")
def models(build, tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("models")
    train_models(build, folder)
    return folder


@pytest.fixture
def redco(build, models, tmp_path, page, monkeypatch) -> Redco:
    """In a folder that has what the page names, with no GPU, no hub, and nothing of the user's."""
    for name, value in {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("REDCO", str(build / "redco"))
    add_stand_ins(page.text + "".join(JOB_FILES.values()), models, tmp_path)
    for name, job in JOB_FILES.items():
        (tmp_path / name).write_text(job)
    return Redco(build, tmp_path)


@cache
def help_of(build: Path, *command: str) -> str:
    return Redco(build, ROOT).output(*command, "--help")


def flags_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


def fields_in(value) -> set[str]:
    if isinstance(value, dict):
        return set(value) | fields_in(list(value.values()))
    return set().union(*map(fields_in, value)) if isinstance(value, list) else set()


@pytest.fixture(scope="module")
def output_fields(build, models) -> set[str]:
    """Of the files that a run writes."""
    plan = Redco(build, models).plan("backend=auto", "cluster.gpu=h200", "devices=fewest")
    files = [(models / "gpt2" / name).read_text() for name in ["metrics.jsonl", "summary.json"]]
    return fields_in([plan, *map(json.loads, files)])


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.prose):
        name, _, anchor = link.partition("#")
        target = page.path.parent / name if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors(), link


@each_page
def test_the_projects_files_are_there(page):
    code = "\n".join(page.spans + page.shell_lines())
    for path in re.findall(
        r"(?<![\w/.-])(?:app|backends|benchmarks|cli|cmake|configs|core|docs|scripts|tests)/[\w./-]*", code
    ):
        assert (ROOT / path).exists(), path


@each_page
def test_commands_and_flags_exist(build, page):
    for code in page.spans + page.shell_lines():
        for command, rest in re.findall(r"(?<![\w.-])redco(?: ([a-z]+))?( [^|;&]*|$)", code):
            words = [command] if command else []
            assert not command or f"\n  {command} " in help_of(build), code
            assert flags_in(rest) <= flags_in(help_of(build, *words)), code
    ours = {flag for command in commands_of(build) for flag in flags_in(help_of(build, command))}
    for table in re.findall(r"^\| Flag \|.*\n((?:\|.*\n)+)", page.prose, re.MULTILINE):
        assert flags_in(" ".join(row.split("|")[1] for row in table.splitlines())) <= ours


@each_page
def test_keys_exist(page, output_fields):
    known = KEYS | SECTIONS | {key.split(".")[-1] for key in KEYS}
    for span in page.spans:
        if setting := re.match(r"([a-z_.]+)(: |=)\S", span):
            assert setting[1] in known | output_fields, span
        if (name := re.fullmatch(r"(\w+)\.(?!yaml|json)\w+", span)) and name[1] in SECTIONS:
            assert span in KEYS, span
    for line in page.shell_lines():
        if line.startswith(tuple(f"redco {command}" for command in MEASURING)):
            assert set(re.findall(r" ([a-z_.]+)=", line)) <= known, line


@each_page
def test_jobs_plan(page, redco, models):
    shutil.copytree(models / "llama/model", redco.folder / "support-bot")  # the README exports it
    for job in page.blocks("yaml"):
        (redco.folder / "example.yaml").write_text(job)
        model = [] if re.search("^model:", job, re.MULTILINE) else [f"model={models}/llama/model"]
        done = redco.run("plan", "example.yaml", *model, "memory_per_device=20GiB")
        assert done.returncode == 0, job + done.stderr


def run_line(redco: Redco, line: str) -> None:
    """Runs the part of a shell's line that is ours, if there is one."""
    found = re.fullmatch(r"(mpirun .* |srun .* )?(?:\S*/)?redco ([^>|;&]*)(?:> ([\w.]+)$)?.*", line)
    if not found or (words := shlex.split(found[2]))[0] in MEASURING:
        return
    if found[1] or "hosts" in line + "".join(JOB_FILES.get(word, "") for word in words):
        words = ["plan", *words[1:]]
    if "runs/job" in line and not (redco.folder / "runs/job").exists():
        redco.output("train", "job.yaml", "devices=1", "max_steps=100")
    done = redco.run(*words)
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    if found[3]:
        (redco.folder / found[3]).write_text(done.stdout)


@each_page
def test_commands_run(page, redco, monkeypatch):
    for line in page.shell_lines():
        run_line(redco, line)
    for block in page.blocks("console"):
        line, *shown = block.splitlines()
        printed = redco.output(*shlex.split(line.removeprefix("$ redco ")))
        pattern = "".join(r"(?:.*\n)*" if each == "..." else re.escape(each) + "\n" for each in shown)
        assert re.fullmatch(pattern, printed), f"{page.path.name} shows other lines than these:\n{printed}"
    monkeypatch.chdir(redco.folder)
    for block in page.blocks("python"):
        pytest.importorskip("torch").set_num_threads(1)  # more would only spin
        exec(block, {})


def commands_of(build: Path) -> list[str]:
    return re.findall(r"^  ([a-z]+) ", help_of(build).split("Subcommands:")[1], re.MULTILINE)


def test_every_page_command_flag_and_output_field_is_in_the_manual(build, output_fields):
    for page in PAGES[1:]:
        assert f"(docs/{page.path.name})" in PAGES[0].text
    code = " ".join(SPANS)
    for command in commands_of(build):
        assert f"redco {command}" in code
        assert flags_in(help_of(build, command)) - {"--help"} <= flags_in(code), command
    assert output_fields <= {part for span in SPANS for part in span.split(".")}
