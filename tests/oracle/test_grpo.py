"""GRPO beside TRL's trainer on the same samples, its sampling beside transformers, and its rewards."""

import collections
import copy
import json
import re
import sys

import pytest
from command import Redco, pins

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
trl = pytest.importorskip("trl")
peft = pytest.importorskip("peft")
datasets = pytest.importorskip("datasets")
stats = pytest.importorskip("scipy.stats")

from families import CONFIGS, EAGER  # noqa: E402
from word_models import (  # noqa: E402
    IN_TRL,
    PLANS,
    RECIPE,
    TOKENS,
    WORDS,
    read_records,
    save_model,
    some_words,
    use_doubles,
    word_tokenizer,
    write_records,
)

GROUP, BATCH = 4, 3
RECORDS = [{"prompt": some_words(n, 1 + n * n % 11), "answer": 1 + n % 3} for n in range(9)]
LOGGED = ["loss", "grad_norm", "reward", "reward_std", "frac_reward_zero_std", "completions/mean_length"]
LOGGED += ["completions/clipped_ratio"]


def last_number_is_right(completions, answer, **_):
    return [
        float(re.findall(r"\d", "0" + text)[-1] == str(right)) for text, right in zip(completions, answer, strict=True)
    ]


def script(folder, body):
    (folder / "reward.py").write_text(f"import json, sys\nrecords = [json.loads(line) for line in sys.stdin]\n{body}\n")
    return {"command": f"{sys.executable} -S reward.py"}


class Case:
    def __init__(self, build, folder, config=None, records=RECORDS, **keys):
        self.redco, self.records = Redco(build, folder), records
        self.model = save_model(
            folder / "base", **{"tie_word_embeddings": True, "initializer_range": 0.15} | (config or {})
        )
        write_records(folder / "prompts.jsonl", records)
        self.keys = {"reward": {"number": "answer"}, "num_generations": GROUP, "global_batch_size": BATCH}
        self.keys |= {"generation.max_new_tokens": 9, "logged_prompts": 99} | RECIPE | keys
        self.redco.write_job(model="./base", dataset={"path": "prompts.jsonl", "shuffle": False}, **self.keys)

    def train(self, *overrides):
        """The log, and all the samples."""
        logged = self.redco.train(*overrides, "--restart")
        return logged, read_records(self.redco.folder / "run/completions.jsonl")

    def in_trl(self, samples, model=None, rewards=last_number_is_right, **settings):
        """With our samples in the place of its own."""
        waiting = collections.deque(each["completion_ids"] for each in samples)

        class Replaying(trl.GRPOTrainer):
            def _generate_single_turn(self, prompt_ids, *_, **__):
                return [waiting.popleft() for _ in prompt_ids], None, None

        settings |= IN_TRL | {"output_dir": str(self.redco.folder / "trl"), "shuffle_dataset": False}
        settings |= {"num_generations": GROUP, "per_device_train_batch_size": GROUP * BATCH}
        settings |= {"beta": self.keys.get("beta", 0), "temperature": self.keys.get("generation.temperature", 1)}
        model = model or transformers.AutoModelForCausalLM.from_pretrained(self.redco.folder / "base")
        rows = datasets.Dataset.from_list(self.records)
        words = word_tokenizer()
        words.pad_token = words.eos_token  # or TRL would count an answer that is cut off at a <pad> as complete
        trainer = Replaying(model, rewards, trl.GRPOConfig(**settings), rows, processing_class=words)
        trainer.train()
        assert not waiting
        names = LOGGED + ["kl"] * ("beta" in self.keys)
        return [{name: line[name] for name in names} for line in trainer.state.log_history if "loss" in line], model


def assert_follows(logged, expected):
    for ours, theirs in zip(logged, expected, strict=True):
        assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=2e-4, abs=2e-6)


def ids_of(samples):
    return [each["completion_ids"] for each in samples]


@pytest.mark.parametrize("keys", [{}, {"beta": 0.5, "generation.temperature": 1.3}], ids=str)
def test_every_plan_draws_the_same_samples_and_follows_trl(build, tmp_path, keys, monkeypatch):
    case = Case(build, tmp_path, **keys)
    _, samples = case.train("devices=1")
    assert {each["advantage"] == 0 for each in samples} == {True, False}
    expected, trained = case.in_trl(samples)

    def check(*plan):
        logged, drawn = case.train(*plan)
        assert ids_of(drawn) == ids_of(samples)
        assert_follows(logged, expected)
        saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/model")
        torch.testing.assert_close(saved.state_dict(), trained.state_dict(), rtol=1e-4, atol=1e-5)

    for plan in [*PLANS.values(), [*pins(data=2, zero=1), "max_num_seqs=4"], pins(context=2), ["devices=3"]]:
        check(*plan)
    if on_gpus := use_doubles(case.redco, build, monkeypatch):
        check(*PLANS["zero"], *on_gpus)
        check(*pins(offload=True), *on_gpus)


@pytest.mark.parametrize("keys", [{}, {"beta": 0.5}], ids=str)
def test_lora_follows_trl(build, tmp_path, keys):
    case = Case(build, tmp_path, **keys)
    case.redco.train("lora.r=2", "devices=1", "max_steps=1", "learning_rate=0", into="fresh")
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(case.model), tmp_path / "fresh/model", is_trainable=True)
    expected, _ = case.in_trl(case.train("lora.r=2", "devices=1")[1], adapted)
    for name in ["micro", "tensor", "zero", "pipeline"]:
        assert_follows(case.train("lora.r=2", *PLANS[name])[0], expected)


def test_the_head_runs_in_chunks(build, tmp_path):
    reward = script(tmp_path, "for each in records: print(sum(each['completion_ids']) % 5)")
    keys = {"reward": reward, "beta": 0.2, "generation.max_new_tokens": 24}
    case = Case(build, tmp_path, {"vocab_size": 150_000}, RECORDS[:6], **keys)
    plan = pins(micro_batch_size=12)
    assert "seq/c" in case.redco.output("plan", "job.yaml", *plan, "--show", "graph")
    logged, samples = case.train(*plan)
    expected, _ = case.in_trl(samples, rewards=lambda completion_ids, **_: [sum(ids) % 5 for ids in completion_ids])
    assert_follows(logged, expected)


def test_several_rewards_add_up_as_in_trl(build, tmp_path):
    judge = save_model(
        tmp_path / "judge",
        transformers.AutoModelForSequenceClassification,
        WORDS[:2] + WORDS[:1:-1],
        2,
        num_labels=1,
        num_hidden_layers=3,
    )
    judges_words = transformers.AutoTokenizer.from_pretrained(tmp_path / "judge")
    judges_words.chat_template = (
        "{% for m in messages %}say {{ m.content }} <end> {% endfor %}{{ 'say ' * add_generation_prompt }}"
    )
    judges_words.save_pretrained(tmp_path / "judge")
    command = script(tmp_path, "for each in records: print(len(each['completion']) if each['answer'] > 1 else None)")
    rewards = [{"model": "./judge"}, command | {"weight": -0.1}, {"pattern": r"^(?:yes|red)\b", "weight": 2}]
    case = Case(build, tmp_path, reward=rewards)

    def by_judge(prompts, completions, **_):
        turns = [
            [{"role": "user", "content": p}, {"role": "assistant", "content": c}]
            for p, c in zip(prompts, completions, strict=True)
        ]
        return [judge(**judges_words.apply_chat_template(each, return_tensors="pt")).logits.item() for each in turns]

    def by_length(completions, answer, **_):
        return [len(text) if right > 1 else None for text, right in zip(completions, answer, strict=True)]

    def by_pattern(completions, **_):
        return [float(text.startswith(("yes", "red"))) for text in completions]

    expected, _ = case.in_trl(
        case.train("devices=1")[1], rewards=[by_judge, by_length, by_pattern], reward_weights=[1, -0.1, 2]
    )
    for name in ["one", "tensor", "zero", "pipeline"]:
        assert_follows(case.train(*PLANS[name])[0], expected)


@pytest.mark.parametrize("drawn_by", [{}, {"generation.top_k": len(WORDS)}], ids=["device", "host"])
def test_samples_follow_the_models_distribution(build, tmp_path, drawn_by):
    keys = {
        "num_generations": 1000,
        "generation.max_new_tokens": 2,
        "generation.temperature": 0.8,
        "global_batch_size": 4,
    }
    case = Case(build, tmp_path, records=[{"prompt": "why red", "answer": 1}] * 4, **keys | drawn_by)
    counts = collections.Counter(map(tuple, ids_of(case.train("devices=1")[1])))

    def chances(*tokens):
        return (case.model(torch.tensor([[9, 4, *tokens]])).logits[0, -1].double() / 0.8).softmax(0).tolist()

    expected = {(1,): chances()[1]}
    for first, chance in enumerate(chances()):
        expected |= {(first, second): chance * then for second, then in enumerate(chances(first)) if first != 1}
    test = stats.chisquare([counts[answer] for answer in expected], [4000 * chance for chance in expected.values()])
    assert test.pvalue > 0.01


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text", "qwen3_moe", "qwen3_5_text"])
def test_answers_that_take_over_the_lanes_of_others_are_those_of_transformers(build, tmp_path, family):
    records = [{"prompt": some_words(n, 1 + 9 * n % 70), "answer": 1} for n in range(12)]
    keys = {"global_batch_size": 12, "num_generations": 2, "max_num_seqs": 6, "generation.temperature": 1e-6}
    config = (
        {"model_type": family} | CONFIGS[family] | TOKENS | {"initializer_range": 0.5, "tie_word_embeddings": False}
    )
    case = Case(
        build, tmp_path, config | {"max_position_embeddings": 90, "eos_token_id": [1, 5]} | EAGER, records, **keys
    )
    expected = []
    for record in records:
        ids = word_tokenizer()(record["prompt"], return_tensors="pt").input_ids
        expected += 2 * [case.model.eval().generate(ids, do_sample=False, max_new_tokens=9)[0, ids.shape[1] :].tolist()]
    assert len(set(map(len, expected))) > 1
    for plan in [pins(), pins(data=2), pins(data=2, zero=3)]:
        assert ids_of(case.train(*plan)[1]) == expected


@pytest.mark.parametrize(
    "keys", [["precision=bf16"], ["precision=bf16_true"], ["lora.r=2", "model.quantize=nf4"]], ids=str
)
def test_working_copies_give_the_samples_of_one_device(build, tmp_path, keys):
    case = Case(build, tmp_path, {"hidden_size": 64, "intermediate_size": 64}, max_steps=1)
    alone = ids_of(case.train(*keys, "devices=1")[1])
    for plan in [pins(data=2, zero=1), PLANS["zero"], PLANS["pipeline"]]:
        assert ids_of(case.train(*keys, *plan)[1]) == alone


def test_an_evaluation_gives_the_held_out_reward(build, tmp_path):
    case = Case(build, tmp_path)
    write_records(tmp_path / "held.jsonl", RECORDS)
    job = ["dataset.eval_path=held.jsonl", "eval_on_start=true", "metric_for_best_model=reward", "learning_rate=0"]
    first, *_, last = case.train(*job, *PLANS["zero"])[0]
    assert first | {"step": 3} == last and last["eval_loss"] == -last["eval_reward"] < 0
    alone = json.loads(case.redco.output("eval", "job.yaml", *job, "devices=2", "--json"))
    assert alone | {"step": 3} == last
    lines = case.redco.output("predict", "job.yaml", "--input", "held.jsonl", "--output", "-").splitlines()
    assert len(lines) == len(RECORDS)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("sys.exit('no such table')", "failed with exit code 1. It said:\nno such table"),
        ("import time; time.sleep(100)", "did not end within its timeout"),
        ("print(1)", "printed 1 score for 12 answers"),
        ("for each in records: print('nan')", "printed 'nan'"),
    ],
)
def test_a_command_that_fails_stops_the_run_and_loses_no_step(build, tmp_path, body, words):
    scoring = "for each in records: print(len(each['completion']))"
    third = f"if records[0]['prompt'] == {RECORDS[2 * BATCH]['prompt']!r}:\n  {body}\n  sys.exit()\n"
    case = Case(build, tmp_path, reward=script(tmp_path, third + scoring) | {"timeout": "3s"}, devices=2)
    assert words in re.sub(r"\n +", "\n", case.redco.refusal("train", "job.yaml"))
    assert (tmp_path / "run/checkpoints/step-2").exists()
    script(tmp_path, scoring)
    resumed = [line["grad_norm"] for line in case.redco.train()]
    assert resumed == [line["grad_norm"] for line in case.train()[0]]


@pytest.mark.parametrize(
    ("reward", "words"),
    [
        ({"match": "solution"}, "prompts.jsonl:1: the reward compares answers with 'solution'"),
        ({"number": "prompt"}, "has no number"),
        ({"pattern": "(a"}, "is no regular expression"),
        ({"model": "./base"}, "is no reward model"),
        ({"match": "answer", "command": "true"}, "write a list"),
    ],
)
def test_a_reward_that_cannot_work_is_refused_at_once(build, tmp_path, reward, words):
    assert words in Case(build, tmp_path, reward=reward).redco.refusal("plan", "job.yaml")
