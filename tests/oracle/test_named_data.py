"""Data sets by their hub names give the rows that the `datasets` package gives. Mixtures keep their weights."""

import gzip
import io
import json
import os
import tempfile
from collections import Counter

import pytest
from command import Redco, pins
from mock_hub import MockHub

# Both packages read these as they are imported.
HUB = MockHub()
HOME = tempfile.TemporaryDirectory()
os.environ |= {"HF_ENDPOINT": HUB.address, "HF_HOME": HOME.name, "HF_HUB_CACHE": HOME.name + "/hub"}
os.environ |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "0"}
datasets = pytest.importorskip("datasets")
pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
datasets.config.USE_PARQUET_EXPORT = False  # that service has an address of its own

MODEL = {"model_type": "gpt2", "n_layer": 2, "n_embd": 8, "n_head": 2, "vocab_size": 257}
CHAT = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
CHAT += "{% if add_generation_prompt %}assistant:{% endif %}"


def card(configs: str) -> str:
    return f"---\nlicense: mit\nconfigs:\n{configs}---\n# A data set\n"


LISTED = card("""\
- config_name: default
  data_files:
  - {split: train, path: [data/b.csv, data/a.csv]}
  - {split: test, path: holdout/*.csv}
""")
TWO = card("""\
- {config_name: main, data_files: main.csv, default: true}
- {config_name: extra, data_files: "extra/**/*.csv"}
""")
GSM = card("""\
- config_name: main
  data_files: [{split: train, path: main/train-*}, {split: test, path: main/test-*}]
- config_name: socratic
  data_files: [{split: train, path: socratic/train-*}]
""")
# Each has its files, and its card if there is one.
LAYOUTS = {
    "one_file": ["data.csv"],
    "no_splits": ["b.jsonl", "a.jsonl", "deep/c.jsonl", ".hidden.jsonl", "__MACOSX/d.jsonl", "dataset_infos.json"],
    "file_names": ["train.csv", "test.csv", "validation.csv", "other.csv"],
    "words_in_names": ["my_train_file.csv", "data/dev-1.csv", "eval.csv", "testfile.csv", "training2.csv"],
    "folders": ["data/train/b.csv", "data/train/a.csv", "data/test/a.csv", "val/x/a.csv", "train.csv"],
    "many_files": ["train_0.jsonl.gz", "train_1.jsonl.gz", "train_10.jsonl.gz", "test_0.jsonl.gz"],
    "shards": [f"data/{name}-of-00002.parquet" for name in ["train_sft-00000", "train_sft-00001", "test-00000"]],
    "mixed_kinds": ["train/a.parquet", "train/b.parquet", "train/notes.txt"],
    "listed": [LISTED, "data/a.csv", "data/b.csv", "data/train.csv", "holdout/a.csv", "holdout/b.csv"],
    "configurations": [TWO, "main.csv", "extra/a.csv", "extra/more/b.csv"],
    "no_default": [GSM, "main/train-0.parquet", "main/test-0.parquet", "socratic/train-0.parquet"],
    "data_dir": [card("- {config_name: en, data_dir: en}\n"), "en/train.csv", "en/test.csv", "fr/train.csv"],
    "separator": [card('- {config_name: default, data_files: a.csv, sep: ";"}\n'), "a.csv"],
}
SLICES = ["train[:5]", "train[10:20]", "train[-7:]", "train[:10%]", "train[50%:52%]", "train[-25%:]", "test+train[:3]"]
SLICES += ["train[:10%]+train[-80%:]", "train[50%:52%](pct1_dropremainder)", "train[100:999]", "all"]


def contents_of(name: str, count: int = 41, separator: str = ",") -> bytes:
    rows = [{"text": f"{name} {number}", "number": number} for number in range(count)]
    if name.endswith(".parquet"):
        parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=16)
        return file.getvalue()
    if name.endswith(".csv"):
        return "".join(f"{a}{separator}{b}\n" for a, b in [rows[0], *(row.values() for row in rows)]).encode()
    lines = b"{}" if name == "dataset_infos.json" else "".join(json.dumps(row) + "\n" for row in rows).encode()
    return gzip.compress(lines, mtime=0) if name.endswith(".gz") else lines


for layout, names in LAYOUTS.items():
    HUB.repositories[f"owner/{layout}"] = {
        "README.md" if "\n" in name else name: (
            name.encode() if "\n" in name else contents_of(name, separator=";" if layout == "separator" else ",")
        )
        for name in names
    }


@pytest.fixture
def redco(build, tmp_path, monkeypatch) -> Redco:
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    redco = Redco(build, tmp_path)
    redco.write_job(model={"config": MODEL}, tokenizer="bytes", devices=1)
    return redco


def texts(redco, **dataset) -> list[str]:
    lines = redco.output("data", "job.yaml", "--json", f"dataset={json.dumps(dataset)}").splitlines()
    return [bytes(id for id in json.loads(line)["input_ids"] if id < 256).decode() for line in lines]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_configuration_and_split_has_the_rows_that_datasets_gives(redco, layout):
    path = f"owner/{layout}"
    for name in datasets.get_dataset_config_names(path):
        splits = datasets.load_dataset(path, name)
        for split, rows in splits.items():
            assert texts(redco, path=path, name=name, split=split) == list(rows["text"]), (name, split)
        refusal = redco.refusal("data", "job.yaml", f"dataset={path}", f"dataset.name={name}", "dataset.split=absent")
        assert f"it has {', '.join(splits)}\n" in refusal
    if layout not in ("shards", "no_default"):
        assert texts(redco, path=path) == list(datasets.load_dataset(path, split="train")["text"])


@pytest.mark.parametrize("split", SLICES)
def test_slices(redco, split):
    expected = datasets.load_dataset("owner/many_files", split=split)["text"]
    assert texts(redco, path="owner/many_files", split=split) == list(expected)


def test_a_folder_is_read_as_the_hub_is(redco):
    for name, content in HUB.repositories["owner/listed"].items():
        (redco.folder / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        (redco.folder / "copy" / name).write_bytes(content)
    expected = datasets.load_dataset(str(redco.folder / "copy"), split="train[40:43]")["text"]
    assert texts(redco, path="copy", split="train[40:43]") == list(expected)


def test_only_the_files_of_a_slice_are_fetched(redco):
    HUB.fetched.clear()
    texts(redco, path="owner/shards", split="train_sft[:9]")
    assert HUB.fetched == {"data/train_sft-00000-of-00002.parquet"}


def test_a_choice_that_is_missing_is_listed(redco):
    assert "set dataset.name to one of: main, socratic" in redco.refusal("data", "job.yaml", "dataset=owner/no_default")
    assert "no split 'train'; it has test, train_sft" in redco.refusal("data", "job.yaml", "dataset=owner/shards")


def test_a_run_evaluates_on_a_split_and_resumes_offline(redco):
    dataset = {"path": "owner/no_default", "name": "main", "eval_split": "test[:8]"}
    overrides = [f"dataset={json.dumps(dataset)}", "devices=2", "lr_scheduler_type=constant", "warmup_steps=0"]
    assert "eval_loss" in redco.train(*overrides, "max_steps=2")[-1]
    assert redco.train(*overrides, "max_steps=3", HF_HUB_OFFLINE="1")[-1]["step"] == 3


def test_a_mixture_has_its_weights_and_every_row(redco):
    (redco.folder / "own.csv").write_bytes(contents_of("own.csv", 5))
    mix = [{"path": "owner/one_file", "split": "train[:30]", "weight": 3}, {"path": "own.csv", "weight": 1}]
    expected = [f"data.csv {n}" for n in range(30)] + [f"own.csv {n}" for n in range(5)] * 2
    assert Counter(texts(redco, mix=mix)) == Counter(expected)
    assert Counter(texts(redco, mix=[{"path": "owner/one_file", "split": "train[:30]"}, "own.csv"])) == Counter(
        set(expected)
    )


def test_no_plan_or_resume_changes_the_order_of_a_mixture(redco):
    mix = [{"path": "owner/one_file", "weight": 1}, {"path": "owner/folders", "split": "test[:7]", "weight": 2}]
    job = [f"dataset={json.dumps({'mix': mix})}", "lr_scheduler_type=constant", "warmup_steps=0", "optim=sgd"]
    whole = redco.train(*job, "max_steps=20", into="whole")
    redco.train(*job, "max_steps=7", *pins(data=2))
    resumed = redco.train(*job, "max_steps=20", *pins(pipeline=2))
    assert [line["tokens"] for line in resumed] == [line["tokens"] for line in whole]
    assert [line["loss"] for line in resumed] == pytest.approx([line["loss"] for line in whole], rel=1e-5)


def test_a_system_message_is_for_the_chats_that_have_none(redco):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    records = [{"messages": turns}, {"messages": [{"role": "system", "content": "own"}, *turns]}]
    (redco.folder / "chats.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (redco.folder / "sums.csv").write_text("prompt,completion\nc,d\n")
    (redco.folder / "chat.jinja").write_text(CHAT)
    redco.write_job(model={"config": MODEL}, tokenizer="bytes", chat_template="chat.jinja")
    mix = ["chats.jsonl", {"path": "sums.csv", "system": "add"}]
    assert set(texts(redco, mix=mix, system="be brief")) == {
        "system:be brief;user:a;assistant:b;",
        "system:own;user:a;assistant:b;",
        "system:add;user:c;assistant:d;",
    }


@pytest.mark.parametrize(
    ("mix", "is_refused"),
    [
        ([{"split": "train[:8]", "eval_split": "train[8:]"}, {}], True),
        ([{"eval_split": "test"}, {"split": "test[:3]"}], True),
        ([{"eval_fraction": 0.2}, {}], True),
        ([{"eval_fraction": 0.2}, {"eval_fraction": 0.2}], False),
        ([{"split": "train[:8]", "eval_split": "test"}, {"split": "train[4:]", "eval_split": "test[:3]"}], False),
    ],
)
def test_no_part_of_a_mixture_trains_what_another_holds_out(redco, mix, is_refused):
    dataset = {"mix": [{"path": "owner/file_names"} | entry for entry in mix]}
    done = redco.run("plan", "job.yaml", f"dataset={json.dumps(dataset)}")
    assert (done.returncode, "that another trains" in done.stderr) == (2 * is_refused, is_refused)
