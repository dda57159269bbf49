"""`redco chat` answers as transformers' `generate` does."""

import select
import subprocess

import pytest
from command import TIMEOUT_SECONDS, Redco, pins

torch = pytest.importorskip("torch")
from word_models import save_model, word_tokenizer  # noqa: E402

TEMPLATE = "{% for m in messages %}{{ 'why' if m.role == 'user' else 'say' }} {{ m.content }} <end> {% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}say {% endif %}"
LINES = ["red blue", "1 2 3", "yes no yes"]
NEW_TOKENS = 6


@pytest.fixture
def redco(build, tmp_path) -> Redco:
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    redco = Redco(build, tmp_path)
    redco.write_job(model="model", generation={"max_new_tokens": NEW_TOKENS})
    return redco


def talk(redco, typed: bytes, *overrides) -> subprocess.CompletedProcess:
    words = [redco.binary, "chat", "job.yaml", *overrides]
    return subprocess.run(words, cwd=redco.folder, input=typed, capture_output=True, timeout=TIMEOUT_SECONDS)


def answers(redco, *overrides) -> list[list[str]]:
    done = talk(redco, "\r\n\n".join(LINES).encode("utf-8-sig"), *overrides)
    assert done.returncode == 0, done.stderr
    return [line.split() for line in done.stdout.decode().splitlines()]


def generate(model, text: str) -> list[str]:
    prompt = word_tokenizer()(text, return_tensors="pt").input_ids
    ids = model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[0, prompt.shape[1] :]
    return word_tokenizer().decode(ids, skip_special_tokens=True).split()


@pytest.mark.parametrize("plan", [pins(), pins(tensor=2), pins(pipeline=2)], ids=["one", "tensor", "pipeline"])
def test_each_answer_follows_the_talk_so_far(redco, plan):
    model, messages = save_model(redco.folder / "model", seed=1), []
    for line in LINES:
        messages.append({"role": "user", "content": line})
        options = {"chat_template": TEMPLATE, "add_generation_prompt": True, "tokenize": False}
        answer = generate(model, word_tokenizer().apply_chat_template(messages, **options))
        messages.append({"role": "assistant", "content": " ".join(answer)})
    expected = [message["content"].split() for message in messages[1::2]]
    assert any(expected)
    assert answers(redco, "chat_template=chat.jinja", *plan) == expected


def test_a_model_with_no_template_continues_each_line(redco):
    model = save_model(redco.folder / "model")
    assert answers(redco) == [generate(model, line) for line in LINES]


def test_an_answer_comes_before_the_input_ends(redco):
    model = save_model(redco.folder / "model")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([redco.binary, "chat", "job.yaml", *pins(tensor=2)], cwd=redco.folder, **pipes) as chat:
        print(LINES[0], file=chat.stdin, flush=True)
        assert select.select([chat.stdout], [], [], TIMEOUT_SECONDS)[0]
        assert chat.stdout.readline().split() == generate(model, LINES[0])
    assert chat.returncode == 0


def test_a_long_talk_forgets_its_start_and_a_bad_line_is_named(redco):
    save_model(redco.folder / "model", max_position_embeddings=64)
    done = talk(redco, b"red blue\n" * 30, "chat_template=chat.jinja")
    assert (done.returncode, done.stdout.count(b"\n")) == (0, 30)
    assert b"its start is forgotten" in done.stderr
    for typed, cause in [(b"red " * 99, b"there is room for"), (b"caf\xe9", b"not UTF-8")]:
        done = talk(redco, b"red\n" + typed)
        assert (done.returncode, b"standard input:2: " in done.stderr, cause in done.stderr) == (2, True, True)
