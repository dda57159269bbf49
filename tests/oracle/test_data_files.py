"""However a table, a text or the job is saved, `redco data` gives the same examples."""

import csv
import gzip
import io
import json
import re
import subprocess

import pytest
from command import Redco

MODEL = {"config": {"model_type": "llama", "vocab_size": 257, "num_hidden_layers": 1}}
PAIRS = [
    ("Café, s’il vous plaît?", "5 € – “merci”"),
    ('He said "no"; then\nleft\t', " NA"),
    ("007", "null"),
    ("a|b\\n", "1.50"),
]
ENCODINGS = ["utf-8-sig", "utf-16", "utf-32"]  # those with a byte-order mark


def zstd(data: bytes) -> bytes:
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def in_two_streams(compress):
    return lambda data: compress(data[:21]) + compress(data[21:])


def ways_to_save(text: str) -> list[tuple[str, bytes]]:
    """Each with the ending that it adds to the name."""
    windows = text.replace("\n", "\r\n")
    packers = [
        (".gz", gzip.compress),
        (".zst", zstd),
        (".GZ", in_two_streams(gzip.compress)),
        ("", in_two_streams(zstd)),
    ]
    return [
        *(("", variant.encode()) for variant in [text, text.replace("\n", "\r")]),
        *(("", windows.encode(encoding)) for encoding in ENCODINGS),
        *((ending, pack(windows.encode("utf-16"))) for ending, pack in packers),
    ]


def sheet(rows, **dialect) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


HEADER = ("prompt", "completion")
RECORDS = [dict(zip(HEADER, pair, strict=True)) for pair in PAIRS]
UNTIDY = [
    ("Orders; 2024, all", "", ""),
    (),
    ("", " PROMPT", "Completion "),
    ("", "", ""),
    *((n, *p) for n, p in enumerate(PAIRS)),
    (),
]
TABLES = {
    "clean.csv": sheet([HEADER, *PAIRS]),
    "quoted.CSV": sheet([HEADER, *PAIRS], quoting=csv.QUOTE_ALL).rstrip("\n"),
    "semicolons.csv": sheet([HEADER, *PAIRS], delimiter=";"),
    "tabs.tsv": sheet([HEADER, *PAIRS], delimiter="\t"),
    "untidy.csv": sheet(UNTIDY),
    "untidy_semicolons.csv": sheet(UNTIDY, delimiter=";"),
    "untidy.tsv": "A title\n" + sheet(UNTIDY[1:], delimiter="\t"),
    "lines.jsonl": "\n" + "\n\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS),
    "lines.json": "".join(
        json.dumps({name.title(): cell for name, cell in record.items()}) + "\n" for record in RECORDS
    ),
    "list.json": json.dumps(RECORDS, ensure_ascii=False, indent=2),
}
EXPECTED = [
    {"input_ids": [*(prompt + answer).encode(), 256], "labels": [-100] * len(prompt.encode()) + [*answer.encode(), 256]}
    for prompt, answer in PAIRS
]


@pytest.fixture
def redco(build, tmp_path) -> Redco:
    redco = Redco(build, tmp_path)
    redco.write_job(model=MODEL, tokenizer="bytes", dataset="data")
    (tmp_path / "data").mkdir()
    return redco


def rows(redco: Redco, *overrides: str) -> list[dict]:
    return [json.loads(line) for line in redco.output("data", "job.yaml", "--json", *overrides).splitlines()]


def save_in_all_ways(redco: Redco, name: str, text: str) -> int:
    ways = ways_to_save(text)
    for number, (ending, data) in enumerate(ways):
        (redco.folder / "data" / f"{number:02}-{name}{ending}").write_bytes(data)
    return len(ways)


@pytest.mark.parametrize("name", TABLES)
def test_a_table(redco, name):
    copies = save_in_all_ways(redco, name, TABLES[name])
    assert rows(redco) == EXPECTED * copies


def test_a_text(redco):
    text = "\n\n".join(prompt for prompt, _ in PAIRS) * 2000
    copies = save_in_all_ways(redco, "notes.txt", text)
    assert [id for row in rows(redco) for id in row["input_ids"]] == [*text.encode(), 256] * copies


def test_a_folder_with_splits_trains_one_of_them(redco):
    for split in ["train", "test"]:
        (redco.folder / f"data/{split}.txt").write_text(split)
    assert "left out test.txt" in redco.run("data", "job.yaml").stderr
    assert [row["input_ids"] for row in rows(redco)] == [[*b"train", 256]]


def test_the_job(redco):
    (redco.folder / "café.csv").write_text(sheet([("Frage", "Lösung"), *PAIRS]), encoding="utf-8")
    job = f"# “a job”\nmodel: {json.dumps(MODEL)}\n\ntokenizer: bytes\ncache_dir: cache\n"
    job += "dataset:\n  path: café.csv\n  columns: {prompt: frage, completion: LÖSUNG}\n"
    for encoding in ["utf-8", *ENCODINGS]:
        (redco.folder / "job.yaml").write_bytes(job.replace("\n", "\r\n").encode(encoding))
        assert rows(redco) == EXPECTED, encoding
    (redco.folder / "job.yaml").write_bytes(job.encode("cp1252"))
    assert "job.yaml:1: byte 0x93 is not UTF-8 here; save the file as UTF-8" in redco.refusal("data", "job.yaml")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16le", "utf-16be", "gb18030"])
def test_an_encoding_with_no_mark_must_be_named(redco, encoding):
    (redco.folder / "data/a.csv").write_bytes(TABLES["clean.csv"].encode(encoding))
    assert re.search(r"a\.csv:[12]: .* set dataset\.encoding", redco.refusal("data", "job.yaml"))
    assert rows(redco, f"dataset.encoding={encoding}") == EXPECTED


def test_an_unknown_encoding_is_refused_at_its_line(redco):
    (redco.folder / "job.yaml").write_text("model: base\ndataset:\n  path: data\n  encoding: ansi\n")
    assert "job.yaml:4: there is no encoding 'ansi'" in redco.refusal("data", "job.yaml")


def test_a_users_text_does_not_steer_the_terminal(redco):
    steering = "\x1b]0;title\x07\r\x7f\x9b\u202e"
    spelled = r"\x1b]0;title\x07\x0d\u007f\u009b\u202e"
    records = [{"text": steering, "label": f"{steering}{n}", f"{steering}\n": 0} for n in "ab"]
    (redco.folder / "data/a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    shown = redco.output("data", "job.yaml")
    assert f"{spelled}\n⟦{spelled}a⟧" in shown
    assert f"ignoring {spelled}\\n" in shown
    assert all(line.isprintable() for line in shown.split("\n"))
    assert f"{spelled}\\xff" in redco.refusal("data", "job.yaml", f"dataset={steering}\udcff")


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
def test_a_damaged_archive_is_refused(redco, compress):
    whole = compress(TABLES["clean.csv"].encode())
    for damaged in [whole[:-3], whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:], whole + b"more"]:
        (redco.folder / "a.csv.gz").write_bytes(damaged)
        assert "file is damaged" in redco.refusal("data", "job.yaml", "dataset=a.csv.gz")


def test_parquet(redco):
    path = redco.folder / "data/a.parquet"
    path.write_bytes(b"PAR1")
    refusal = redco.refusal("data", "job.yaml")
    assert "a.parquet: this cannot be read as Parquet" in refusal
    arrow = pytest.importorskip("pyarrow", reason="needs the pyarrow package")
    parquet = pytest.importorskip("pyarrow.parquet")
    parquet.write_table(
        arrow.Table.from_pylist([record | {"picture": b"\xff"} for record in RECORDS * 200]), path, row_group_size=300
    )
    assert rows(redco) == EXPECTED * 200
    parquet.write_table(arrow.Table.from_pylist(EXPECTED), path, compression="zstd")
    assert rows(redco) == EXPECTED
    chat = [{"role": "user", "content": "a", "name": "b"}, {"role": "assistant", "content": "c"}]
    parquet.write_table(arrow.Table.from_pylist([{"messages": chat}]), path)
    (redco.folder / "t.jinja").write_text("{% for m in messages %}{{ m.name }}{{ m.content }}{% endfor %}")
    assert rows(redco, "chat_template=t.jinja") == [{"input_ids": [*b"bac", 256], "labels": [-100, -100, *b"c", 256]}]
