"""Tiny models over a few words, for the tasks whose tests need text and an end token that comes often."""

import json

import tokenizers
import torch
import transformers
from command import pins

WORDS = ["<pad>", "<end>", "yes", "no", "red", "blue", "1", "2", "3", "why", "say"]
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
TOKENS = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": None, "eos_token_id": 1}
PLANS = {
    "one": pins(),
    "micro": pins(micro_batch_size=1),
    "tensor": pins(tensor=2),
    "zero": pins(data=2, zero=3),
    "pipeline": pins(pipeline=2, micro_batch_size=2),
}
RECIPE = {"optim": "sgd", "learning_rate": 0.1, "lr_scheduler_type": "constant"}
IN_TRL = RECIPE | {"use_cpu": True, "bf16": False, "report_to": [], "num_train_epochs": 1, "logging_steps": 1}
IN_TRL |= {"gradient_checkpointing": False, "save_strategy": "no", "disable_tqdm": True}


def word_tokenizer(words=WORDS):
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<pad>"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<pad>", eos_token="<end>")


def save_model(folder, kind=transformers.AutoModelForCausalLM, words=WORDS, seed=0, **config):
    torch.manual_seed(seed)
    config = {"model_type": "llama", "initializer_range": 0.3} | SIZES | TOKENS | config
    model = kind.from_config(transformers.AutoConfig.for_model(**config))
    for each in (model, word_tokenizer(words)):
        each.save_pretrained(folder)
    return model


def some_words(seed, count):
    drawn = torch.randint(2, len(WORDS), (count,), generator=torch.Generator().manual_seed(seed))
    return " ".join(WORDS[index] for index in drawn)


def write_records(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))


def read_records(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def use_doubles(redco, build, monkeypatch):
    """Returns the overrides for a run through the GPU doubles, or None if this build has none."""
    if not (build / "redco_on_doubles").exists():
        return None
    monkeypatch.setenv("FAKE_GPUS", "{}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(redco.folder))
    redco.binary = build / "redco_on_doubles"
    return ["backend=cuda", "precision=fp32"]
