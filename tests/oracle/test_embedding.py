"""In-batch negatives beside sentence-transformers, which also loads the result."""

import json

import pytest
from command import Redco, pins

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
st = pytest.importorskip("sentence_transformers")

from sentence_transformers.sentence_transformer import losses, modules  # noqa: E402

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklm"]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.3, "pad_token_id": 0, "max_position_embeddings": 16}
PLANS = [pins(), pins(micro_batch_size=1), pins(tensor=2), pins(data=2, zero=3), pins(pipeline=2, micro_batch_size=2)]


def start(build, folder, names, mode=None, family="bert"):
    """With a mode, the base is saved by sentence-transformers."""
    torch.manual_seed(0)
    calm = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0} if family == "bert" else {}
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **SIZES | calm)).save_pretrained(
        folder / "base"
    )
    transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)}).save_pretrained(folder / "base")
    pooling = modules.Pooling(16, mode or ("mean" if family == "bert" else "lasttoken"))
    model = st.SentenceTransformer(modules=[modules.Transformer(str(folder / "base")), pooling], device="cpu")
    if mode:
        model.save(str(folder / "base"), create_model_card=False)

    def text():
        return " ".join(WORDS[index] for index in torch.randint(5, len(WORDS), (int(torch.randint(2, 12, ())),)))

    records = [{name: text() for name in names} for _ in range(11)]
    for name in ["rows.jsonl", "again.jsonl"]:
        (folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))
    redco = Redco(build, folder)
    dataset = {"path": "rows.jsonl", "eval_path": "again.jsonl", "shuffle": False}
    recipe = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "global_batch_size": 4}
    redco.write_job(model="./base", dataset=dataset, **recipe)
    return redco, model, records


def batch_losses(model, records):
    loss = losses.MultipleNegativesRankingLoss(model)
    for first in range(0, len(records), 4):
        batch = records[first : first + 4]
        yield len(batch), loss([model.preprocess([record[name] for record in batch]) for name in batch[0]], None)


def evaluation_loss(model, records):
    return sum(rows * loss.item() for rows, loss in batch_losses(model, records)) / len(records)


def train(model, records):
    optimizer, expected = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _, loss in batch_losses(model, records):
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    return [*expected, evaluation_loss(model, records)]


@pytest.mark.parametrize(
    ("names", "mode", "family"),
    [
        (["anchor", "positive"], None, "bert"),
        (["anchor", "positive", "negative"], "cls", "bert"),
        (["anchor", "positive"], None, "llama"),
    ],
)
def test_every_plan_follows_sentence_transformers(build, tmp_path, names, mode, family, monkeypatch):
    redco, model, records = start(build, tmp_path, names, mode, family)
    expected = train(model, records)

    def check(plan):
        logged = redco.train(*plan, "--restart")
        assert [line.get("loss", line.get("eval_loss")) for line in logged] == pytest.approx(expected, rel=2e-4)

    for plan in PLANS:
        check(plan)
    texts = [record["anchor"] for record in records]
    wanted = model.encode(texts, normalize_embeddings=True, convert_to_tensor=True)
    loaded = st.SentenceTransformer(str(tmp_path / "run/model"), device="cpu")
    torch.testing.assert_close(
        loaded.encode(texts, normalize_embeddings=True, convert_to_tensor=True), wanted, rtol=0, atol=1e-4
    )
    lines = redco.output(
        "predict", "model=run/model", "backend=cpu", "--input", "rows.jsonl", "--output", "-"
    ).splitlines()
    torch.testing.assert_close(
        torch.tensor([json.loads(line)["prediction"] for line in lines]), wanted, rtol=0, atol=1e-4
    )
    if (build / "redco_on_doubles").exists():
        monkeypatch.setenv("FAKE_GPUS", "{}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        redco.binary = build / "redco_on_doubles"
        check([*pins(data=2, micro_batch_size=1), "backend=cuda", "precision=fp32"])


def test_lora_follows_sentence_transformers(build, tmp_path, monkeypatch):
    redco, _, records = start(build, tmp_path, ["anchor", "positive"], "cls")
    redco.train("lora.r=2", "devices=1", "max_steps=1", "learning_rate=0", into="fresh")
    monkeypatch.chdir(tmp_path)
    adapted = st.SentenceTransformer("fresh/model", device="cpu")
    for name, weight in adapted.named_parameters():
        weight.requires_grad = "lora_" in name
    expected = train(adapted, records)
    for plan in PLANS[1:]:
        logged = redco.train("lora.r=2", *plan, "--restart")
        assert [line.get("loss", line.get("eval_loss")) for line in logged] == pytest.approx(expected, rel=2e-4)


def test_an_adapter_loads_in_sentence_transformers_and_merges(build, tmp_path, monkeypatch):
    redco, model, records = start(build, tmp_path, ["anchor", "positive"], "cls")
    logged = redco.train("lora.r=2", *pins(data=2, micro_batch_size=1))[-1]["eval_loss"]
    assert logged != pytest.approx(evaluation_loss(model, records), rel=1e-2)
    redco.output("export", "run", "--merge-lora", "--output", "merged")
    monkeypatch.chdir(tmp_path)
    for folder in ["run/model", "merged"]:
        assert evaluation_loss(st.SentenceTransformer(folder, device="cpu"), records) == pytest.approx(logged, rel=2e-4)


def test_a_module_that_would_change_the_vectors_is_refused(build, tmp_path):
    redco, model, _ = start(build, tmp_path, ["anchor", "positive"])
    model.append(modules.Dense(16, 4))
    model.save(str(tmp_path / "base"), create_model_card=False)
    assert "Dense" in redco.refusal("plan", "job.yaml")
