"""Exported modules beside PyTorch: ATen's ops, whole models, and every kind of plan on both back ends."""

import json

import pytest
from command import Redco, pins

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")

import module_ops  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from checks.exported_families import padded_rows, tiny_model  # noqa: E402
from runs.exported import Recipe, export, fault, prepare  # noqa: E402

PLANS = {
    "one": ["devices=1"],
    "micro": pins(micro_batch_size=2),
    "tensor": pins(tensor=2),
    "zero": pins(data=2, zero=3, recompute="full"),
    "pipeline": pins(pipeline=2, micro_batch_size=2),
}
ON_GPUS = ["backend=cuda", "precision=fp32"]


class Recommender(nn.Module):
    def __init__(self, sizes=(1009, 37, 5)):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, 8) for rows in sizes)
        self.top = nn.Sequential(nn.Linear(9, 21), nn.ReLU(), nn.Linear(21, 1))

    def forward(self, ids, clicked):
        rows = torch.stack([table(ids[:, index]) for index, table in enumerate(self.tables)], dim=1)
        return F.binary_cross_entropy_with_logits(self.top((rows @ rows.mT).flatten(1))[:, 0], clicked)


class Classifier(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, image, label):
        return F.cross_entropy(self.body(image), label)


def clicks(rows=12):
    ids = torch.stack([torch.randint(size, (rows,)) for size in (1009, 37, 5)], dim=1)
    return {"ids": ids, "clicked": torch.randint(2, (rows,)).float()}


def images(side):
    return {"image": torch.randn(8, 3, side, side), "label": torch.randint(5, (8,))}


def small_convnet():
    stem = [nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.GELU(), nn.AvgPool2d(2), nn.Conv2d(6, 10, 3, 2)]
    return Classifier(nn.Sequential(*stem, nn.GroupNorm(2, 10), nn.SiLU(), nn.Flatten(), nn.Linear(40, 5)))


MODELS = {
    "convnet": lambda: (small_convnet(), images(12)),
    "recommender": lambda: (Recommender(), clicks()),
    "gpt_neox": lambda: (tiny_model("gpt_neox"), padded_rows()),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def faults(build, folder, plans, on_doubles=()):
    found = {name: fault(build / "redco", folder, PLANS[name]) for name in plans}
    if (build / "redco_on_doubles").exists():
        found |= {
            f"GPU {name}": fault(build / "redco_on_doubles", folder, PLANS[name] + ON_GPUS) for name in on_doubles
        }
    return {name: text for name, text in found.items() if text}


@pytest.fixture(autouse=True)
def fake_gpus(monkeypatch, tmp_path):
    monkeypatch.setenv("FAKE_GPUS", "{}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize("group", [*module_ops.GROUPS, *module_ops.LAYERS])
def test_ops_train_as_in_pytorch(build, tmp_path, group):
    prepare(tmp_path, module_ops.Expressions(group), module_ops.columns())
    assert faults(build, tmp_path, ["one", "micro", "tensor", "zero"], ["one"]) == {}


@pytest.mark.parametrize("name", MODELS)
def test_every_plan_trains_a_model_as_pytorch_does(build, tmp_path, name):
    prepare(tmp_path, *MODELS[name]())
    assert faults(build, tmp_path, PLANS, ["one", "tensor", "zero", "pipeline"]) == {}


@pytest.mark.parametrize("family", ["bloom", "gpt_neo", "mamba", "olmoe"])
def test_transformers_families_train_as_in_pytorch(build, tmp_path, family):
    prepare(tmp_path, tiny_model(family), padded_rows())
    assert faults(build, tmp_path, ["tensor"]) == {}


@pytest.mark.parametrize("name", ["test_convnext", "test_resnet"])
def test_timm_models_train_as_in_pytorch(build, tmp_path, name):
    prepare(tmp_path, Classifier(timm.create_model(name, num_classes=5)), images(64), Recipe(rate=0.01))
    assert faults(build, tmp_path, ["tensor"]) == {}


@pytest.mark.parametrize(
    ("keys", "optimizer"),
    [
        ({"optim": "adagrad"}, lambda weights: torch.optim.Adagrad(weights, lr=0.1)),
        ({"momentum": 0.9}, lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9)),
    ],
    ids=["adagrad", "momentum"],
)
def test_tables_follow_pytorch_s_optimizers(build, tmp_path, keys, optimizer):
    prepare(tmp_path, Recommender(), clicks(), Recipe(optimizer=optimizer, keys=keys))
    assert faults(build, tmp_path, PLANS, ["tensor"]) == {}


def test_a_large_table_has_no_whole_gradient_and_is_split_evenly(build, tmp_path):
    export(Recommender((500_000, 37, 5)), clicks(), tmp_path / "net.pt2")
    (tmp_path / "rows.jsonl").write_text('{"ids": [1, 2, 3], "clicked": 1}\n' * 8)
    redco = Redco(build, tmp_path)
    redco.write_job(model="net.pt2", dataset="rows.jsonl", optim="adagrad")
    table_bytes = 500_000 * 8 * 4
    for rank in redco.plan(*pins(tensor=2))["memory"]["ranks"]:
        assert rank["parameters"] == pytest.approx(table_bytes / 2, rel=0.01)
        assert rank["gradients"] + rank["activations"] < table_bytes / 100


@pytest.mark.parametrize("parallel", [{"tensor": 2}, {"data": 2, "zero": 3}], ids=["tensor", "zero"])
def test_an_exported_llama_is_planned_like_our_own(build, tmp_path, parallel):
    sizes = {"vocab_size": 32000, "hidden_size": 32, "intermediate_size": 80, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2}

    class Llama(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))

        def forward(self, input_ids):
            return self.inner(input_ids, labels=input_ids, use_cache=False).loss

    ids = torch.randint(32000, (16, 1024))
    export(Llama(), {"input_ids": ids}, tmp_path / "net.pt2")
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in ids.tolist()))
    redco = Redco(build, tmp_path)
    plan = pins(
        **parallel, micro_batch_size=16 // parallel.get("data", 1), recompute="none", overlap=False, sequence=False
    )
    redco.write_job(model="net.pt2", dataset="rows.jsonl", global_batch_size=16)
    theirs = redco.plan(*plan)
    config = sizes | {"model_type": "llama"}
    redco.write_job(model={"config": config}, dataset="rows.jsonl", global_batch_size=16, max_length=1024)
    ours = redco.plan(*plan)

    def counts(plan):
        return {each["kind"]: each["count"] for each in plan["collectives"]}

    assert counts(theirs) == counts(ours)
    assert theirs["memory"]["peak_bytes"] == pytest.approx(ours["memory"]["peak_bytes"], rel=0.1)
    assert theirs["memory"]["peak_bytes"] < ids.numel() * 32000 * 4 / 2  # a rank's share of the logits


def test_the_plan_says_why_a_weight_stays_whole(build, tmp_path):
    class Sorter(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(4, 8)

        def forward(self, x):
            return self.first(x).cumsum(1).square().mean()

    prepare(tmp_path, Sorter(), {"x": torch.randn(6, 4)})
    text = Redco(build, tmp_path).output("plan", "job.yaml", *pins(tensor=2), "--explain")
    assert "tensor parallelism leaves it whole" in text
    assert "in is the data's own" in text
