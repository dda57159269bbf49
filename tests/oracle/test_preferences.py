"""DPO and reward models beside TRL's trainers, step by step."""

import copy
import json
import shutil

import pytest
from command import Redco, pins

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
trl = pytest.importorskip("trl")
peft = pytest.importorskip("peft")
datasets = pytest.importorskip("datasets")

from safetensors.torch import load_file  # noqa: E402

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"bos_token_id": None, "eos_token_id": 256, "attention_dropout": 0.1}
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<assistant>{% endif %}"
PAIRS = [
    {
        "prompt": f"{'Well? ' * (n % 3)}{n} + 1 =",
        "chosen": f" {n + 1}" + "!" * (n * n % 7),
        "rejected": " no" * (1 + n % 4),
    }
    for n in range(11)
]
PLANS = {
    "one": pins(),
    "micro": pins(micro_batch_size=1),
    "tensor": pins(tensor=2),
    "zero": pins(data=2, zero=3),
    "pipeline": pins(pipeline=2, micro_batch_size=2),
}
LOGGED = {
    "dpo": ["loss", "grad_norm", "rewards/chosen", "rewards/rejected", "rewards/margins", "logps/chosen"],
    "reward": ["loss", "grad_norm", "accuracy", "margin"],
}


def write_records(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))


def say(role, content):
    return {"role": role, "content": content}


@pytest.fixture(scope="module")
def tokenizer(build, tmp_path_factory):
    redco = Redco(build, tmp_path_factory.mktemp("bytes"))
    (redco.folder / "notes.txt").write_text("A few words.\n")
    config = SIZES | {"model_type": "llama", "vocab_size": 257}
    redco.write_job(model={"config": config}, tokenizer="bytes", dataset="notes.txt", devices=1)
    redco.train()
    loaded = transformers.AutoTokenizer.from_pretrained(redco.folder / "run/model", split_special_tokens=False)
    loaded.add_special_tokens({"pad_token": "<pad>"})
    return loaded


class Case:
    def __init__(self, build, folder, tokenizer, task="dpo", records=PAIRS, vocab_size=258, template=None, **keys):
        torch.manual_seed(0)
        self.redco, self.task, self.records, self.keys = Redco(build, folder), task, records, keys
        self.tokenizer = copy.deepcopy(tokenizer)
        self.tokenizer.chat_template = template
        config = transformers.LlamaConfig(**SIZES, vocab_size=vocab_size, pad_token_id=257, initializer_range=0.3)
        if task == "reward":
            config.num_labels = 1
        self.kind = transformers.LlamaForCausalLM if task == "dpo" else transformers.LlamaForSequenceClassification
        self.model = self.kind(config)
        for each in (self.model, self.tokenizer):
            each.save_pretrained(folder / "base")
        for layer in self.model.model.layers:  # TRL turns off only the dropout that is a module
            layer.self_attn.attention_dropout = 0
        for name in ["pairs.jsonl", "again.jsonl"]:
            write_records(folder / name, records)
        recipe = {"optim": "sgd", "learning_rate": 0.05, "lr_scheduler_type": "constant", "global_batch_size": 4}
        self.redco.write_job(model="./base", dataset={"path": "pairs.jsonl", "shuffle": False}, **recipe | keys)

    def in_trl(self, model=None):
        """Returns the log, whose last line is an evaluation on the same pairs."""
        settings = {"output_dir": str(self.redco.folder / "trl"), "use_cpu": True, "bf16": False, "report_to": []}
        settings |= {"optim": "sgd", "learning_rate": 0.05, "lr_scheduler_type": "constant", "num_train_epochs": 1}
        settings |= {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 99, "logging_steps": 1}
        settings |= {"train_sampling_strategy": "sequential", "gradient_checkpointing": False, "save_strategy": "no"}
        settings |= self.keys | {"disable_tqdm": True}
        rows = datasets.Dataset.from_list(self.records)
        given = {"train_dataset": rows, "eval_dataset": rows, "processing_class": self.tokenizer}
        model = model or self.model
        if self.task == "dpo":
            trainer = trl.DPOTrainer(model, copy.deepcopy(self.model), trl.DPOConfig(**settings), **given)
        else:
            trainer = trl.RewardTrainer(model, trl.RewardConfig(**settings), **given)
        trainer.train()
        return [line for line in trainer.state.log_history if "loss" in line] + [trainer.evaluate()]

    def assert_follows(self, expected, *overrides, into="run"):
        logged = self.redco.train("dataset.eval_path=again.jsonl", *overrides, into=into)
        names = [LOGGED[self.task]] * (len(expected) - 1) + [
            [f"eval_{n}" for n in LOGGED[self.task] if n != "grad_norm"]
        ]
        for ours, theirs, wanted in zip(logged, expected, names, strict=True):
            assert {n: ours[n] for n in wanted} == pytest.approx({n: theirs[n] for n in wanted}, rel=2e-4, abs=2e-5)
        return logged


@pytest.mark.parametrize(("task", "keys"), [("dpo", {}), ("dpo", {"loss_type": "ipo", "beta": 0.3}), ("reward", {})])
def test_every_plan_follows_trl(build, tmp_path, tokenizer, task, keys, monkeypatch):
    case = Case(build, tmp_path, tokenizer, task, **keys)
    expected = case.in_trl()
    for name, plan in PLANS.items():
        case.assert_follows(expected, *plan, into=name)
        saved = case.kind.from_pretrained(tmp_path / name / "model")
        torch.testing.assert_close(saved.state_dict(), case.model.state_dict(), rtol=1e-4, atol=1e-5)
    if (build / "redco_on_doubles").exists():
        monkeypatch.setenv("FAKE_GPUS", "{}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        case.redco.binary = build / "redco_on_doubles"
        case.assert_follows(expected, *PLANS["zero"], "backend=cuda", "precision=fp32", into="gpu")


@pytest.mark.parametrize("task", ["dpo", "reward"])
def test_lora_follows_trl(build, tmp_path, tokenizer, task):
    case = Case(build, tmp_path, tokenizer, task)
    case.redco.train("lora.r=2", "devices=1", "max_steps=1", "learning_rate=0", into="fresh")
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(case.model), tmp_path / "fresh/model", is_trainable=True)
    expected = case.in_trl(adapted)
    for name in ["micro", "tensor", "zero", "pipeline"]:
        case.assert_follows(expected, "lora.r=2", *PLANS[name], into=name)
    case.redco.output("export", "zero", "--merge-lora", "--output", "merged")
    merged = case.kind.from_pretrained(tmp_path / "merged").state_dict()
    torch.testing.assert_close(merged, adapted.merge_and_unload().state_dict(), rtol=1e-4, atol=1e-5)


def test_dpo_follows_trl_with_its_head_in_chunks(build, tmp_path, tokenizer):
    records = [pair | {"chosen": pair["chosen"] * 12, "rejected": pair["rejected"] * 8} for pair in PAIRS[:6]]
    case = Case(build, tmp_path, tokenizer, records=records, vocab_size=150_000)
    assert "seq/c" in case.redco.output("plan", "job.yaml", *pins(micro_batch_size=4), "--show", "graph")
    case.assert_follows(case.in_trl(), *pins(micro_batch_size=4))


def as_chats(pair, has_prompt):
    prompt = [say("system", "Add."), say("user", pair["prompt"])]
    answers = {name: [say("assistant", pair[name])] for name in ["chosen", "rejected"]}
    return answers | {"prompt": prompt} if has_prompt else {name: prompt + turns for name, turns in answers.items()}


@pytest.mark.parametrize(
    ("records", "template"),
    [
        ([{name: pair["prompt"] + pair[name] for name in ["chosen", "rejected"]} for pair in PAIRS], None),
        ([as_chats(pair, True) for pair in PAIRS], TEMPLATE),
        ([as_chats(pair, False) for pair in PAIRS], TEMPLATE),
    ],
    ids=["whole_texts", "chats", "whole_chats"],
)
def test_each_form_of_pairs_follows_trl(build, tmp_path, tokenizer, records, template):
    case = Case(build, tmp_path, tokenizer, records=records, template=template)
    case.assert_follows(case.in_trl(), "devices=1")


def test_published_sets_with_more_columns_give_the_same_rows(build, tmp_path, tokenizer):
    redco = Case(build, tmp_path, tokenizer, records=[as_chats(pair, True) for pair in PAIRS], template=TEMPLATE).redco
    whole = [as_chats(pair, False) | {"prompt": pair["prompt"], "score_chosen": 8} for pair in PAIRS]
    write_records(tmp_path / "ultra.jsonl", [record | {"messages": record["chosen"]} for record in whole])
    orca = [
        {"system": "Add.", "question": p["prompt"], "chosen": p["chosen"], "rejected": p["rejected"]} for p in PAIRS
    ]
    write_records(tmp_path / "orca.jsonl", orca)
    write_records(tmp_path / "input.jsonl", [{k.replace("question", "input"): v for k, v in r.items()} for r in orca])
    chats = [as_chats(pair, True) for pair in PAIRS]
    singles = [{"conversation": c["prompt"], "chosen": c["chosen"][0], "rejected": c["rejected"][0]} for c in chats]
    write_records(tmp_path / "singles.jsonl", singles)
    names = ["pairs", "ultra", "orca", "input", "singles"]
    rows = [redco.output("data", "job.yaml", f"dataset={name}.jsonl", "--json") for name in names]
    assert rows[0].count("\n") == len(PAIRS)
    assert rows[1:] == [rows[0]] * 4


@pytest.mark.parametrize("task", ["dpo", "reward"])
@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"instruction": "Add.", "input": "1, 2"}, "'input' is part of the prompt"),
        ({"messages": [{"role": "user", "content": "Add."}]}, "'messages' is part of the prompt"),
        ({"system": "Add."}, "'system' needs a prompt"),
    ],
)
def test_no_part_of_a_prompt_is_passed_over(build, tmp_path, tokenizer, task, columns, words):
    records = [columns | {"chosen": "3", "rejected": "4"}] * 4
    redco = Case(build, tmp_path, tokenizer, records=records, template=TEMPLATE).redco
    assert words in redco.refusal("data", "job.yaml", f"task={task}")


def test_max_length_bounds_each_text(build, tmp_path, tokenizer):
    case = Case(build, tmp_path, tokenizer, max_length=23)
    case.assert_follows(case.in_trl(), "devices=1")


def test_a_resumed_run_keeps_its_reference_and_can_take_it_again(build, tmp_path, tokenizer):
    redco = Case(build, tmp_path, tokenizer, optim="adamw", learning_rate=0.01).redco
    job = ["devices=2", "dataset.shuffle=true", "dataset.eval_fraction=0.2", "eval_steps=2"]

    def numbers(lines):
        return [{key: value for key, value in line.items() if key != "step_seconds"} for line in lines]

    whole = redco.train(*job, "max_steps=6", "save_steps=2", "save_total_limit=9", into="whole")
    shutil.copytree(tmp_path / "whole", tmp_path / "run")
    for step in (4, 6):
        shutil.rmtree(tmp_path / f"run/checkpoints/step-{step}")
    (tmp_path / "run/summary.json").unlink()
    shutil.copytree(tmp_path / "run", tmp_path / "lost")
    assert numbers(redco.train(*job, "max_steps=6")) == numbers(whole)
    weights = [load_file(tmp_path / name / "model/model.safetensors") for name in ["run", "whole"]]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    (tmp_path / "lost/reference.safetensors").unlink()
    again = redco.train(*job, "max_steps=6", into="lost")
    assert again[-1]["eval_loss"] == pytest.approx(whole[-1]["eval_loss"], rel=1e-4)
    measured = json.loads(redco.output("eval", "job.yaml", *job, "--json"))
    assert measured["eval_loss"] == pytest.approx(whole[-1]["eval_loss"], rel=1e-4)
    assert "before training" in redco.refusal("eval", "job.yaml", "devices=1", "dataset.path=pairs.jsonl")


def test_a_reward_model_scores_whole_texts(build, tmp_path, tokenizer):
    case = Case(build, tmp_path, tokenizer, "reward")
    case.redco.train("devices=1")
    write_records(tmp_path / "new.jsonl", [{"prompt": "1 + 1 =", "completion": " 2"}])
    line = json.loads(case.redco.output("predict", "job.yaml", "--input", "new.jsonl", "--output", "-"))
    ids = tokenizer("1 + 1 = 2" + tokenizer.eos_token, return_tensors="pt")
    assert line["prediction"] == pytest.approx(
        case.kind.from_pretrained(tmp_path / "run/model")(**ids).logits.item(), rel=1e-4
    )


@pytest.mark.parametrize(
    ("override", "words"),
    [("dataset.packing=true", "dataset.packing is for causal_lm"), ("task=causal_lm", "dpo and reward")],
)
def test_keys_that_do_not_suit_pairs_are_refused(build, tmp_path, tokenizer, override, words):
    assert words in Case(build, tmp_path, tokenizer).redco.refusal("plan", "job.yaml", override)
