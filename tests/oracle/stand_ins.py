"""Tiny models and data under the names that the manual uses, so that its jobs and commands run as they are written."""

import json
import re
import shutil
import struct
import zlib
from pathlib import Path

from command import Redco

ROOT = Path(__file__).resolve().parents[2]
SIZES = {"vocab_size": 257, "hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 4}
SIZES |= {"max_position_embeddings": 64, "bos_token_id": 256, "eos_token_id": 256}
# Of the first two there are weights. A name that tells no other family is a Llama's.
CONFIGS = {
    "llama": SIZES | {"model_type": "llama", "intermediate_size": 24, "max_position_embeddings": 512},
    "gpt2": SIZES | {"model_type": "gpt2"},
    "bert": SIZES | {"model_type": "bert", "intermediate_size": 24},
    "a400m": SIZES | {"model_type": "granitemoe", "intermediate_size": 8, "num_local_experts": 4},
    "vit": SIZES | {"model_type": "vit", "intermediate_size": 24, "image_size": 4, "patch_size": 2},
}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"
CHAT = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
TABLE = "question,answer,text,category\n" + "".join(f"{n} + 1?,{n + 1},{n} is,{n % 2}\n" for n in range(4))
HUB_DATA = {"HuggingFaceH4/no_robots": "jsonl", "openai/gsm8k": "csv"}
OWN_CONTENTS = {
    "pairs.jsonl": (json.dumps({"prompt": "Hi", "chosen": "Hello", "rejected": "No"}) + "\n") * 40,
    "ratings.csv": "text,rating\n" + "Good,4.5\nBad,1\n" * 10,
    "tagged.csv": "text,tags\n" + "Rain,wet|cold\nSun,\n" * 10,
}


def black_png() -> bytes:
    chunks = [b"IHDR" + struct.pack(">2I5B", 1, 1, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(b"\0\0"), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def train_models(build: Path, folder: Path) -> None:
    redco = Redco(build, folder)
    (folder / "notes.txt").write_text("A few words.\n")
    for family in ["llama", "gpt2"]:
        redco.write_job(model={"config": CONFIGS[family]}, tokenizer="bytes", dataset="notes.txt", devices=1)
        redco.train(into=family)
    (folder / "llama/model/chat_template.jinja").write_text(TEMPLATE)
    for family in ["bert", "vit", "a400m"]:
        shutil.copytree(folder / "gpt2/model", folder / family / "model", ignore=shutil.ignore_patterns("model.*"))
        (folder / family / "model/config.json").write_text(json.dumps(CONFIGS[family]))


def add_stand_ins(text: str, models: Path, folder: Path) -> None:
    """For all that `text` names. A folder wins over the hub's model of its name."""
    for name in set(re.findall(r"\b(?:model|teacher)(?:: |=)([\w-]+/[\w.-]+)", text)):
        family = next((family for family in ["gpt2", "bert", "vit", "a400m"] if family in name), "llama")
        shutil.copytree(models / family / "model", folder / name)
    contents = {"txt": "The same few words, again and again.\n" * 4, "csv": TABLE}
    contents["jsonl"] = (json.dumps(CHAT) + "\n") * 40
    for name, kind in re.findall(r"(?<![\w/])(\w+\.(txt|csv|jsonl))\b", text):
        (folder / name).write_text(OWN_CONTENTS.get(name, contents[kind]))
    for name, kind in HUB_DATA.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "README.md").write_text("---\nconfigs: [{config_name: main}]\n---\n")
        for split in ["train", "test"]:
            (folder / name / f"{split}.{kind}").write_text(contents[kind])
    for name in re.findall(r"\b\w+/\w+/\w+\.(?:png|jpg)\b", text):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(black_png())
    (folder / "configs").symlink_to(ROOT / "configs")
