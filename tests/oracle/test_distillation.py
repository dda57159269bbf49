"""Distillation beside TRL's generalised Jensen-Shannon divergence, step by step."""

import copy
import json

import pytest
from command import Redco, pins

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")
gkd = pytest.importorskip("trl.experimental.gkd")

from word_models import PLANS, RECIPE, WORDS, save_model, some_words, use_doubles, write_records  # noqa: E402

TEACHER = {"model_type": "qwen2", "hidden_size": 24, "num_hidden_layers": 3, "num_key_value_heads": 1}
TEACHER |= {"tie_word_embeddings": True, "seed": 1}


class Case:
    def __init__(self, build, folder, vocab_size=11, teacher_vocab_size=None, words=1, **keys):
        self.redco, self.keys = Redco(build, folder), keys
        self.student = save_model(folder / "student", vocab_size=vocab_size)
        self.teacher = save_model(folder / "teacher", **TEACHER, vocab_size=teacher_vocab_size or vocab_size)
        self.records = [
            {"prompt": some_words(n, 1 + n % 5), "completion": " " + some_words(-n, words + n * n % 7)}
            for n in range(11)
        ]
        for name in ["rows.jsonl", "again.jsonl"]:
            write_records(folder / name, self.records)
        dataset = {"path": "rows.jsonl", "eval_path": "again.jsonl", "shuffle": False}
        keys = RECIPE | {"global_batch_size": 4} | keys
        self.redco.write_job(model="./student", teacher="./teacher", dataset=dataset, **keys)

    def loss_of(self, student, records):
        rows = [[WORDS.index(word) for word in (each["prompt"] + each["completion"]).split()] + [1] for each in records]
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)
        labels = ids.masked_fill(ids == 0, -100)
        for row, record in zip(labels, records, strict=True):
            row[: len(record["prompt"].split())] = -100
        ours, theirs = student(ids).logits[:, :-1], self.teacher(ids).logits[:, :-1].detach()
        shared = min(ours.shape[-1], theirs.shape[-1])
        settings = {"beta": self.keys.get("beta", 0), "temperature": self.keys.get("teacher.temperature", 1)}
        return gkd.GKDTrainer.generalized_jsd_loss(ours[..., :shared], theirs[..., :shared], labels[:, 1:], **settings)

    def expected(self, student):
        """Each step's loss and gradient norm, and then the evaluation's loss."""
        weights = [weight for weight in student.parameters() if weight.requires_grad]
        optimizer, history = torch.optim.SGD(weights, RECIPE["learning_rate"]), []
        for first in range(0, len(self.records), 4):
            loss = self.loss_of(student, self.records[first : first + 4])
            loss.backward()
            history += [loss.item(), torch.nn.utils.clip_grad_norm_(weights, 1).item()]
            optimizer.step()
            optimizer.zero_grad()
        return pytest.approx([*history, self.loss_of(student, self.records).item()], rel=2e-4)

    def logged(self, *overrides):
        lines = self.redco.train(*overrides, "--restart")
        return [line[name] for line in lines for name in ("loss", "grad_norm", "eval_loss") if name in line]


def test_every_plan_follows_trl(build, tmp_path, monkeypatch):
    case = Case(build, tmp_path)
    expected = case.expected(case.student)
    for plan in [*PLANS.values(), ["devices=2"], pins(context=2, recompute="full")]:
        assert case.logged(*plan) == expected
        saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/model")
        torch.testing.assert_close(saved.state_dict(), case.student.state_dict(), rtol=1e-4, atol=1e-5)
    alone = json.loads(case.redco.output("eval", "job.yaml", "--json"))
    assert alone == pytest.approx({"eval_loss": expected.expected[-1]}, rel=2e-4)
    if on_gpus := use_doubles(case.redco, build, monkeypatch):
        assert case.logged(*PLANS["zero"], *on_gpus) == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"beta": 1},
        {"beta": 0.3, "teacher.temperature": 2},
        {"teacher_vocab_size": 16},
        {"vocab_size": 16, "teacher_vocab_size": 13},
    ],
    ids=str,
)
def test_each_divergence_and_padding_follows_trl(build, tmp_path, keys):
    case = Case(build, tmp_path, **keys)
    assert case.logged(*PLANS["tensor"]) == case.expected(case.student)


def test_lora_follows_trl(build, tmp_path):
    case = Case(build, tmp_path)
    case.redco.train("lora.r=2", "devices=1", "max_steps=1", "learning_rate=0", into="fresh")
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(case.student), tmp_path / "fresh/model", is_trainable=True)
    expected = case.expected(adapted)
    for name in ["micro", "tensor", "zero", "pipeline"]:
        assert case.logged("lora.r=2", *PLANS[name]) == expected
    case.redco.output("export", "run", "--merge-lora", "--output", "merged")
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged").state_dict()
    torch.testing.assert_close(merged, adapted.merge_and_unload().state_dict(), rtol=1e-4, atol=1e-5)


def test_a_teacher_may_be_an_adapter(build, tmp_path):
    case = Case(build, tmp_path)
    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    case.teacher = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "teacher"), config)
    case.teacher.save_pretrained(tmp_path / "adapter")
    assert case.logged("teacher=./adapter", *PLANS["zero"]) == case.expected(case.student)


def test_the_divergence_is_taken_in_chunks(build, tmp_path):
    case = Case(build, tmp_path, vocab_size=150_000, words=70)
    assert "seq/c" in case.redco.output("plan", "job.yaml", *pins(micro_batch_size=4), "--show", "graph")
    assert case.logged(*pins(micro_batch_size=4)) == case.expected(case.student)


def test_the_teacher_is_sharded_too(build, tmp_path):
    redco = Case(build, tmp_path).redco
    graph = redco.output("plan", "job.yaml", *PLANS["tensor"], "--show", "graph")
    assert any("ffn/t" in line and "state<teacher.model.layers.2.mlp.up_proj" in line for line in graph.splitlines())


def test_a_teacher_with_other_tokens_is_refused(build, tmp_path):
    redco = Case(build, tmp_path).redco
    save_model(tmp_path / "teacher", words=[*WORDS[:2], *reversed(WORDS[2:])])
    assert "its token 2 is not the student's 'yes'" in redco.refusal("plan", "job.yaml")


def test_a_resume_knows_its_teacher_by_its_weights(build, tmp_path):
    redco = Case(build, tmp_path).redco
    redco.train("max_steps=1", "devices=1")
    (tmp_path / "teacher").rename(tmp_path / "moved")
    assert redco.train("max_steps=2", "teacher=moved")[-1]["step"] == 2
    save_model(tmp_path / "moved", seed=5)
    assert "learned from another model" in redco.refusal("train", "job.yaml", "max_steps=3", "teacher=moved")
