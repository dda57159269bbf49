"""The files of a module's job: arrays, tables and images give the module its rows, and bad ones are refused by name."""

import csv
import dataclasses
import inspect
import json
import re
import shutil
import zipfile

import pytest
from command import Redco, pins
from conftest import ROOT

torch = pytest.importorskip("torch")

import numpy as np  # noqa: E402
from safetensors.numpy import save_file  # noqa: E402
from torch import nn  # noqa: E402
from torch._export.serde import schema  # noqa: E402
from torch.nn import functional  # noqa: E402

from runs.exported import export  # noqa: E402


class Echo(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.embedding = nn.Linear(3, 4), nn.Embedding(9, 4)

    def forward(self, x, ids, keep, label):
        logits = self.linear(x).sum(1) + self.embedding(ids).sum(1) * keep[:, None]
        return {"loss": functional.cross_entropy(logits, label), "logits": logits}


RANDOM = np.random.default_rng(0)
ROWS = {"x": RANDOM.integers(0, 200, (7, 2, 3)).astype("f4"), "ids": RANDOM.integers(0, 9, (7, 2))}
ROWS |= {"keep": np.arange(7) % 3 == 0, "label": np.arange(7) % 4}
RECORDS = [{name: column[row].tolist() for name, column in ROWS.items()} for row in range(7)]


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("echo") / "net.pt2"
    export(Echo(), {name: torch.from_numpy(column) for name, column in ROWS.items()}, file)
    return file


@pytest.fixture
def redco(build, tmp_path, echo):
    shutil.copy(echo, tmp_path)
    save_file(ROWS, tmp_path / "rows.safetensors")
    redco = Redco(build, tmp_path)
    redco.write_job(model="net.pt2", dataset={"path": "rows.safetensors", "shuffle": False}, devices=1)
    return redco


def flattened(records):
    return [{name: np.ravel(value).tolist() for name, value in record.items()} for record in records]


def rows_in(redco, path, *overrides):
    lines = redco.output("data", "job.yaml", f"dataset.path={path}", *overrides, "--json").splitlines()
    return flattened(json.loads(line) for line in lines)


def assert_refused(redco, words, *overrides):
    message = redco.refusal("train", "job.yaml", *overrides)
    assert [word for word in words if word not in message] == [], message


def write_table(file, records):
    if file.suffix == ".csv":
        with file.open("w") as stream:
            csv.writer(stream).writerows([records[0].keys(), *(record.values() for record in records)])
    else:
        file.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.asfortranarray, *(np.dtype(name).type for name in ["f8", "f2", "u1", "i2", "u8"])],
    ids=lambda convert: convert.__name__,
)
def test_npz_of_any_type_and_order_gives_the_same_rows(redco, save, convert):
    save(redco.folder / "rows.npz", note=np.array(["a", "b"]), **{name: convert(each) for name, each in ROWS.items()})
    assert rows_in(redco, "rows.npz") == flattened(RECORDS)


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_a_table_trains_as_the_same_arrays_do(redco, name):
    write_table(redco.folder / name, RECORDS)
    assert rows_in(redco, name) == flattened(RECORDS)
    runs = [
        redco.train(*pins(data=2), f"dataset.path={each}", into=f"{each}.run") for each in [name, "rows.safetensors"]
    ]
    assert runs[0][0]["loss"] == runs[1][0]["loss"]


def test_several_files_are_read_in_order_and_columns_are_renamed(redco):
    renamed = {"y" if name == "label" else name: column for name, column in ROWS.items()}
    np.savez(redco.folder / "part-0.npz", **{name: column[:2] for name, column in renamed.items()})
    save_file({name: column[2:] for name, column in renamed.items()}, redco.folder / "part-1.safetensors")
    assert rows_in(redco, "part-*", "dataset.columns.label=y") == flattened(RECORDS)


def test_any_argument_of_forward_can_be_renamed(redco):
    np.savez(redco.folder / "rows.npz", **{"features" if name == "x" else name: each for name, each in ROWS.items()})
    assert rows_in(redco, "rows.npz", "dataset.columns.x=features") == flattened(RECORDS)


def test_classes_are_numbered_by_the_names_in_the_training_data(redco):
    named = [record | {"label": ["ant", "bee", "cat", "dog"][record["label"]]} for record in RECORDS]
    write_table(redco.folder / "named.jsonl", named)
    assert rows_in(redco, "named.jsonl") == flattened(RECORDS)
    write_table(redco.folder / "held-named.jsonl", named[2:4])
    write_table(redco.folder / "held.jsonl", RECORDS[2:4])
    by_name = redco.train("dataset.path=named.jsonl", "dataset.eval_path=held-named.jsonl")
    assert by_name[-1] == redco.train("dataset.eval_path=held.jsonl", into="numbers")[-1]


def test_more_classes_than_the_module_has_are_refused_by_name(redco):
    names = ["ant", "bee", "cat", "Cat", "dog"]
    write_table(redco.folder / "named.jsonl", [RECORDS[0] | {"label": name} for name in names])
    assert_refused(redco, ["named.jsonl", "'label'", "Cat"], "dataset.path=named.jsonl")


def test_a_mask_of_255_is_true_or_refused(redco):
    np.savez(redco.folder / "bytes.npz", **ROWS | {"keep": ROWS["keep"].astype("u1") * 255})
    done = redco.run("data", "job.yaml", "dataset.path=bytes.npz")
    if done.returncode == 2:
        assert "'keep' has 255" in done.stderr
    else:
        assert redco.train("dataset.path=bytes.npz")[0]["loss"] == redco.train(into="bools")[0]["loss"]


class Keyed(nn.Linear):
    def forward(self, x, key):
        return {"loss": super().forward(x).mean(), "key": key}


def test_large_whole_numbers_are_predicted_exactly(redco):
    columns = {"x": ROWS["x"], "key": np.arange(7) + 202400010}
    export(Keyed(3, 1), {name: torch.from_numpy(each) for name, each in columns.items()}, redco.folder / "net.pt2")
    save_file(columns, redco.folder / "rows.safetensors")
    redco.train()
    lines = redco.output("predict", "job.yaml", "--input", "rows.safetensors", "--output", "-").splitlines()
    assert [json.loads(line)["key"] for line in lines] == columns["key"].tolist()


class Looks(nn.Conv2d):
    def forward(self, image, label):
        return functional.cross_entropy(super().forward(image).mean((2, 3)), label)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_images_are_resized_and_scaled_as_in_torchvision(redco, mode):
    pillow = pytest.importorskip("PIL.Image")
    expected, channels = [], len(mode)
    for label, (name, size) in enumerate([("cat/a.png", (4, 6)), ("dog/b.png", (11, 9))]):
        image = pillow.fromarray(np.random.default_rng(label).integers(0, 256, (*size, 3), "u1")).convert(mode)
        (redco.folder / "pets" / name).parent.mkdir(parents=True)
        image.save(redco.folder / "pets" / name)
        expected.append(np.atleast_3d(image.resize((6, 4), pillow.BILINEAR)).transpose(2, 0, 1).ravel() / 255)
    example = {"image": torch.zeros(3, channels, 4, 6), "label": torch.zeros(3, dtype=torch.long)}
    export(Looks(channels, 2, 1), example, redco.folder / "net.pt2")
    (redco.folder / "listed.csv").write_text("image,label\npets/cat/a.png,cat\npets/dog/b.png,dog\n")
    for path in ["pets", "listed.csv"]:
        found = rows_in(redco, path)
        assert [row["label"] for row in found] == [[0], [1]]
        np.testing.assert_allclose([row["image"] for row in found], expected, atol=1e-6)
    assert len(redco.train("dataset.path=pets")) == 1


def with_value(name, value, dtype=None):
    column = ROWS[name].astype(dtype or ROWS[name].dtype)
    column[5] = value
    return {name: column}


BAD_ARRAYS = {
    "missing": ({"label": None}, ["'label'", "ids, keep, x", "dataset.columns"]),
    "shape": ({"x": ROWS["x"].reshape(7, 3, 2)}, ["'x'", "[3, 2]", "[2, 3]", "Transpose"]),
    "rows": ({"label": ROWS["label"][:6]}, ["'label'", "6", "7"]),
    "big_endian": ({"x": ROWS["x"].astype(">f4")}, ["'x'", "astype"]),
    "objects": ({"x": ROWS["x"].astype(object)}, ["'x'", "astype"]),
    "large_id": (with_value("ids", 9), ["row 5", "'ids' has 9", "0 to 8"]),
    "negative_id": (with_value("ids", -1), ["row 5", "'ids' has -1", "0 to 8"]),
    "large_label": (with_value("label", 4), ["row 5", "'label' has 4", "0 to 3"]),
    "fraction": (with_value("label", 0.5, "f4"), ["row 5", "'label' has 0.5", "whole numbers"]),
    "nan_label": (with_value("label", np.nan, "f4"), ["row 5", "'label' has nan"]),
    "empty": ({name: column[:0] for name, column in ROWS.items()}, ["no row"]),
}


@pytest.mark.parametrize("case", BAD_ARRAYS)
def test_bad_arrays_are_refused(redco, case):
    change, words = BAD_ARRAYS[case]
    np.savez(redco.folder / "bad.npz", **{name: each for name, each in (ROWS | change).items() if each is not None})
    assert_refused(redco, ["bad.npz", *words], "dataset.path=bad.npz")
    assert_refused(redco, ["bad.npz", *words], "dataset.eval_path=bad.npz")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ids": [1, 2, 3]}, ["'ids'", "[3]", "[2]", "Pad or cut"]),
        ({"x": [[1, 2, 3], [4]]}, ["'x'", "unequal"]),
        ({"ids": [1, None]}, ["'ids'", "Fill it in"]),
        ({"ids": [1, 9]}, ["'ids' has 9", "0 to 8"]),
        ({"label": "n/a"}, ["'label'", "n/a"]),
    ],
    ids=str,
)
def test_a_bad_record_is_refused_with_its_line(redco, change, words):
    write_table(redco.folder / "bad.jsonl", [*RECORDS[:3], RECORDS[3] | change, *RECORDS[4:]])
    assert_refused(redco, ["bad.jsonl:4", *words], "dataset.path=bad.jsonl")


def test_nan_in_the_data_is_named_with_its_file_and_column(redco):
    np.savez(redco.folder / "bad.npz", **ROWS | with_value("x", np.nan))
    done = redco.run("train", "job.yaml", "dataset.path=bad.npz")
    assert re.search(r"bad\.npz.*'x'.*nan", done.stderr, re.IGNORECASE), done.stderr


@pytest.mark.parametrize("name", ["net.pt2", "rows.npz", "rows.safetensors"])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_file_that_is_cut_short_is_refused(redco, name, share):
    np.savez(redco.folder / "rows.npz", **ROWS)
    whole = (redco.folder / name).read_bytes()
    (redco.folder / name).write_bytes(whole[: int(share * len(whole))])
    assert_refused(redco, [name], *["dataset.path=rows.npz"] * (name == "rows.npz"))


def test_a_file_that_is_no_exported_module_is_refused_with_how_to_make_one(redco):
    torch.save(Echo().state_dict(), redco.folder / "net.pt2")
    assert_refused(redco, ["net.pt2", "torch.export.save"])
    (redco.folder / "net.pt2").write_text("Not an archive, but some words that are longer than its last record.\n")
    assert_refused(redco, ["net.pt2", "torch.export.save"])


class Small(nn.Linear):
    def __init__(self, finish):
        super().__init__(3, 3)
        self.finish = finish

    def forward(self, x):
        return self.finish(super().forward(x))


def test_a_static_batch_is_refused_with_how_to_export(redco):
    torch.export.save(torch.export.export(Small(torch.mean), (torch.ones(4, 2, 3),)), redco.folder / "net.pt2")
    assert_refused(redco, ["net.pt2", "'x'", "dynamic_shapes"])


@pytest.mark.parametrize(
    ("finish", "words"),
    [(lambda y: y, ["Return its mean"]), (lambda y: (y.mean(), y), ["'loss'"]), (lambda y: {"cost": y}, ["'loss'"])],
    ids=["rows", "tuple", "no_loss"],
)
def test_a_module_without_one_loss_is_refused(redco, finish, words):
    export(Small(finish), {"x": torch.ones(3, 2, 3)}, redco.folder / "net.pt2")
    assert_refused(redco, ["net.pt2", *words])


class Strange(nn.Linear):
    def forward(self, x):
        bessel = torch.special.bessel_j0(super().forward(x))
        values = torch.linalg.svdvals(bessel.tanh())
        return torch.special.airy_ai(values).mean()


def test_unknown_ops_are_all_named_with_their_lines(redco):
    export(Strange(3, 3), {"x": torch.ones(3, 2, 3)}, redco.folder / "net.pt2")
    lines = redco.refusal("train", "job.yaml").splitlines()
    for offset, op in enumerate(["bessel_j0", "svdvals", "airy_ai"], 1):
        place = f"test_module_data.py:{inspect.getsourcelines(Strange.forward)[1] + offset}"
        assert any(op in line and place in line for line in lines), lines


def test_another_version_of_the_schema_is_refused(redco, echo):
    with zipfile.ZipFile(echo) as source, zipfile.ZipFile(redco.folder / "net.pt2", "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("models/model.json"):
                data = json.dumps(json.loads(data) | {"schema_version": {"major": 99, "minor": 0}})
            target.writestr(name, data)
    assert_refused(redco, ["net.pt2", "version 99", f"reads version {schema.SCHEMA_VERSION[0]}", "Export it with"])


def test_the_reader_knows_every_kind_in_pytorchs_schema():
    """When this fails, PyTorch has a new kind: decide what core/import/program.cpp does with it."""
    plain = {"none", "tensor", "int", "float", "string", "bool", "sym_int", "sym_bool", "sym_float", "optional_tensor"}
    read = plain | {f"{kind}s" for kind in plain - {"none"}} | {"scalar_type", "memory_format", "layout", "graph"}
    read |= {"nested_tensors", "int_lists", "float_lists"}
    passed_over = {"device", "custom_obj", "operator", "complex", "string_to_argument"}

    def kinds(union):
        return {field.name.removeprefix("as_") for field in dataclasses.fields(union)}

    assert kinds(schema.Argument) == read | passed_over
    inputs = {"user_input", "parameter", "buffer", "tensor_constant", "constant_input"}
    assert kinds(schema.InputSpec) == inputs | {"custom_obj", "token"}
    assert f"kSchemaVersion = {schema.SCHEMA_VERSION[0]};" in (ROOT / "core/import/program.h").read_text()
