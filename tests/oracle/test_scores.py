"""Regression and several labels beside transformers, SciPy and scikit-learn, and the keys that steer a run."""

import csv
import json

import pytest
from command import Redco, pins

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
metrics = pytest.importorskip("sklearn.metrics")
stats = pytest.importorskip("scipy.stats")

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "pad_token_id": 0}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.3}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
PROBLEMS = {"regression": "regression", "multi_label": "multi_label_classification"}
PLANS = [pins(micro_batch_size=2), pins(tensor=2), pins(data=2, zero=3), pins(pipeline=2, micro_batch_size=2)]


def write_records(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))


def start(build, folder, task, family="bert"):
    torch.manual_seed(0)
    head = {"num_labels": 1 if task == "regression" else 3, "problem_type": PROBLEMS[task]}
    config = transformers.AutoConfig.for_model(family, **SIZES | head | (NO_DROPOUT if family == "bert" else {}))
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    model.save_pretrained(folder / "base")
    labels = torch.randint(8, (11,)) / 4 if task == "regression" else torch.randint(2, (11, 3)).float()
    rows = [torch.randint(3, 50, (2 + n * n % 11,)) for n in range(11)]
    records = [{"input_ids": ids.tolist(), "label": label.tolist()} for ids, label in zip(rows, labels, strict=True)]
    for name in ["rows.jsonl", "again.jsonl"]:
        write_records(folder / name, records)
    redco = Redco(build, folder)
    dataset = {"path": "rows.jsonl", "eval_path": "again.jsonl", "shuffle": False}
    recipe = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant", "global_batch_size": 4}
    redco.write_job(model="./base", dataset=dataset, **recipe)
    return redco, model, torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), labels


def train(model, ids, labels):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for rows, wanted in zip(ids.split(4), labels.split(4), strict=True):
        losses.append(model(rows, attention_mask=rows != 0, labels=wanted).loss)
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    return pytest.approx([loss.item() for loss in losses], rel=1e-4)


def expected_measures(task, logits, labels):
    if task == "regression":
        pair = logits[:, 0].numpy(), labels.numpy()
        correlations = {"eval_pearson": stats.pearsonr(*pair)[0], "eval_spearman": stats.spearmanr(*pair)[0]}
        return correlations | {"eval_mae": metrics.mean_absolute_error(*pair)}
    pair = labels.numpy(), (logits > 0).numpy()
    scores = {f"eval_{mean}_f1": metrics.f1_score(*pair, average=mean, zero_division=0) for mean in ["micro", "macro"]}
    return scores | {"eval_accuracy": metrics.accuracy_score(*pair)}


@pytest.mark.parametrize("family", ["bert", "llama"])
@pytest.mark.parametrize("task", PROBLEMS)
def test_a_head_follows_transformers(build, tmp_path, task, family, monkeypatch):
    redco, model, ids, labels = start(build, tmp_path, task, family)
    losses = train(model, ids, labels)
    with torch.no_grad():
        final = model(ids, attention_mask=ids != 0, labels=labels)
    measures = expected_measures(task, final.logits, labels) | {"step": 3, "eval_loss": final.loss.item()}

    def check(plan):
        logged = redco.train(*plan, "--restart")
        assert [line["loss"] for line in logged[:-1]] == losses
        assert logged[-1] == pytest.approx(measures, rel=1e-4, abs=1e-5)

    for plan in PLANS:
        check(plan)
    saved = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "run/model")
    assert saved(ids, attention_mask=ids != 0, labels=labels).loss.item() == pytest.approx(final.loss.item(), rel=1e-4)
    lines = map(json.loads, redco.output("predict", "job.yaml", "--input", "rows.jsonl", "--output", "-").splitlines())
    if task == "regression":
        assert [line["prediction"] for line in lines] == pytest.approx(final.logits[:, 0].tolist(), abs=1e-4)
    else:
        assert [len(line["prediction"]) for line in lines] == (final.logits > 0).sum(1).tolist()
    if (build / "redco_on_doubles").exists():
        monkeypatch.setenv("FAKE_GPUS", "{}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        redco.binary = build / "redco_on_doubles"
        check([*pins(tensor=2), "backend=cuda", "precision=fp32"])


@pytest.mark.parametrize("task", PROBLEMS)
def test_lora_follows_peft(build, tmp_path, task):
    peft = pytest.importorskip("peft")
    redco, model, ids, labels = start(build, tmp_path, task)
    redco.train("lora.r=2", "devices=1", "max_steps=1", "learning_rate=0", into="fresh")
    losses = train(peft.PeftModel.from_pretrained(model, tmp_path / "fresh/model", is_trainable=True), ids, labels)
    for plan in PLANS:
        assert [line["loss"] for line in redco.train("lora.r=2", *plan, "--restart")[:-1]] == losses


@pytest.mark.parametrize("task", PROBLEMS)
def test_lora_trains_a_new_head_that_peft_loads(build, tmp_path, task):
    peft = pytest.importorskip("peft")
    redco, model, ids, labels = start(build, tmp_path, task)
    model.bert.save_pretrained(tmp_path / "body")
    logged = redco.train("model=./body", f"task={task}", "lora.r=2", "devices=2")
    adapted = peft.PeftModel.from_pretrained(model, tmp_path / "run/model")
    loss = adapted(ids, attention_mask=ids != 0, labels=labels).loss.item()
    assert logged[-1]["eval_loss"] == pytest.approx(loss, rel=1e-4)
    redco.output("export", "run", "--merge-lora", "--output", "merged")
    merged = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "merged")
    assert merged(ids, attention_mask=ids != 0, labels=labels).loss.item() == pytest.approx(loss, rel=1e-4)


def rows_of(redco, cells, task):
    with (redco.folder / "cells.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["input_ids", "label"], *(["[3, 4]", cell] for cell in cells)])
    return redco.run("data", "job.yaml", "dataset=cells.csv", f"task={task}", "--json")


@pytest.mark.parametrize(
    "cells",
    [
        ['["a", "c"]', "[]", '["b"]'],
        ["['a', 'c']", "", "['b']"],
        ["a|c", "", "b"],
        ["c, a", " ", "b"],
        ["[0, 2]", "[]", "[1]"],
        ["[0 2]", "[]", "1"],
        ["[1, 0, 1]", "[0, 0, 0]", "[0, 1, 0]"],
        ["[1. 0. 1.]", "[0. 0. 0.]", "[0. 1. 0.]"],
    ],
)
def test_sets_of_labels_are_read_as_people_write_them(build, tmp_path, cells):
    done = rows_of(start(build, tmp_path, "multi_label")[0], cells, "multi_label")
    assert [json.loads(line)["labels"] for line in done.stdout.splitlines()] == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("task", "cells", "words"),
    [
        ("multi_label", ["[0, 1]", "[1, 0]"], "cells.csv:3: some records list their classes"),
        ("regression", ["0,5", "1,250"], "cells.csv:3: 'label' is '1,250'"),
        ("regression", ["1", "n/a"], "cells.csv:3: 'label' is 'n/a'"),
        ("classification", ["0.5", "1"], "task: regression"),
        ("classification", ["[0, 1]", "1"], "task: multi_label"),
    ],
)
def test_doubtful_labels_are_refused(build, tmp_path, task, cells, words):
    done = rows_of(start(build, tmp_path, "regression")[0], cells, task)
    assert done.returncode == 2 and words in done.stderr


def evaluations(lines, name):
    return {line["step"]: line[name] for line in lines if name in line}


@pytest.mark.parametrize(
    ("keys", "name", "best"),
    [
        (["metric_for_best_model=pearson"], "eval_pearson", max),
        (["metric_for_best_model=eval_mae"], "eval_mae", min),
        (["greater_is_better=true"], "eval_loss", max),
    ],
)
def test_the_best_model_goes_by_the_measure_named(build, tmp_path, keys, name, best):
    redco = start(build, tmp_path, "regression")[0]
    steering = ["eval_steps=1", "eval_on_start=true", "load_best_model_at_end=true", *keys]
    values = evaluations(redco.train("devices=1", "max_steps=6", "learning_rate=0.5", *steering), name)
    assert list(values) == list(range(7))
    step = best(range(1, 7), key=values.get)
    assert json.loads((tmp_path / "run/model/best_step.json").read_text())["step"] == step
    assert json.loads(redco.output("eval", "job.yaml", "--json"))[name] == pytest.approx(values[step], rel=1e-4)


def test_a_run_stops_early_and_can_go_on(build, tmp_path):
    redco = start(build, tmp_path, "regression")[0]
    job = ["devices=2", "max_steps=30", "learning_rate=0.5", "eval_steps=1"]
    whole = evaluations(redco.train(*job, into="whole"), "eval_loss")

    def last_step(patience):
        return next(step for step in whole if step - min(range(1, step + 1), key=whole.get) >= patience)

    for patience in (2, 2, 3):
        logged = evaluations(redco.train(*job, f"early_stopping_patience={patience}"), "eval_loss")
        assert logged == {step: whole[step] for step in range(1, last_step(patience) + 1)}
        assert json.loads(redco.output("eval", "job.yaml", "--json"))["eval_loss"] == pytest.approx(logged[max(logged)])

    far = [json.loads(line) for line in (tmp_path / "again.jsonl").read_text().splitlines()]
    (tmp_path / "far.jsonl").write_text("".join(json.dumps(each | {"label": 99.0}) + "\n" for each in far))
    on_other_data = redco.train(*job, "early_stopping_patience=3", "dataset.eval_path=far.jsonl")
    assert on_other_data[-1]["step"] > last_step(3) + 3


def test_a_measure_that_the_task_lacks_is_refused_at_once(build, tmp_path):
    message = start(build, tmp_path, "regression")[0].refusal("plan", "job.yaml", "metric_for_best_model=f1")
    assert "eval_f1" in message and "eval_pearson" in message
