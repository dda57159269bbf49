"""What core/store reads and writes, against safetensors, transformers and huggingface_hub."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors_torch = pytest.importorskip("safetensors.torch")
huggingface_hub = pytest.importorskip("huggingface_hub")

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DTYPES = ["float32", "bfloat16", "float16"]
ONE_FILE = 5_000_000_000


@pytest.fixture(scope="module")
def tool(build):
    def run(*words, **variables):
        command = [build / "store_tool", *map(str, words)]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        if "cannot be reached" in done.stderr:
            pytest.skip(f"needs the hub: {done.stderr}")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def tiny_model(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.AutoConfig.for_model(kind, vocab_size=257, bos_token_id=1, eos_token_id=2, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize("saved", DTYPES)
@pytest.mark.parametrize("stored", DTYPES)
def test_conversions_equal_torch_bit_for_bit(tool, tmp_path, stored, saved):
    torch.manual_seed(0)
    tensors = {
        "every_half": torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16).nan_to_num(),
        "wide": torch.randn(301, 1001) * 10 ** (14 * torch.rand(301, 1001) - 9),
        "edges": torch.tensor([float("inf"), -0.0, 65519.9, 65520.0, 1.00390625, 2.0**-25]),
        "scalar": torch.tensor(3.0),
        "empty": torch.zeros(0, 4),
    }
    tensors = {name: tensor.to(getattr(torch, stored)) for name, tensor in tensors.items()}
    others = {"mask": torch.ones(3, dtype=torch.bool), "positions": torch.arange(5)}
    safetensors_torch.save_file(tensors | others, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")

    tool("copy", tmp_path, tmp_path / "out", saved, ONE_FILE, tmp_path)

    with safetensors_torch.safe_open(tmp_path / "out/model.safetensors", "pt") as file:
        assert file.metadata() == {"format": "pt"}
        assert set(file.keys()) == set(tensors)
        bits = torch.int32 if saved == "float32" else torch.int16
        for name, tensor in tensors.items():
            assert torch.equal(file.get_tensor(name).view(bits), tensor.to(getattr(torch, saved)).view(bits)), name


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_transformers_loads_our_shards_and_bytes_tokenizer(tool, tmp_path, kind):
    model = tiny_model(kind)
    model.save_pretrained(tmp_path / "in", max_shard_size="10KB")
    out = tmp_path / "out"

    tool("copy", tmp_path / "in", out, "bfloat16", 6000, "bytes")

    assert len(list(out.glob("model-*.safetensors"))) > 1
    loaded = transformers.AutoModelForCausalLM.from_pretrained(out, dtype="auto")
    assert loaded.dtype == torch.bfloat16
    assert loaded.generation_config.eos_token_id == [2, 256]
    for name, tensor in model.state_dict().items():
        assert torch.equal(loaded.state_dict()[name], tensor.bfloat16()), name

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    assert (len(tokenizer), tokenizer.eos_token_id) == (257, 256)
    every_byte_of_utf8 = "".join(map(chr, [*range(0x801), *range(0x1000, 0x110000, 0x1000)]))
    for text in ["", "a , b . it 's\r\n\t  end ", "<|endoftext|>", every_byte_of_utf8]:
        assert tokenizer(text).input_ids == list(text.encode())
        assert tokenizer.decode([*text.encode(), 256], skip_special_tokens=True) == text
    loaded.generate(**tokenizer("hello", return_tensors="pt"), max_new_tokens=2)


def test_downloads_are_shared_with_huggingface_hub(tool, tmp_path):
    cache = tmp_path / "ours"
    folder = Path(tool("fetch", HUB_MODEL, HF_HUB_CACHE=str(cache)))

    offline = {"cache_dir": cache, "local_files_only": True}
    assert Path(huggingface_hub.hf_hub_download(HUB_MODEL, "model.safetensors", **offline)).parent == folder
    assert not huggingface_hub.scan_cache_dir(cache).warnings
    transformers.AutoModelForCausalLM.from_pretrained(HUB_MODEL, **offline)
    weights = (folder / "model.safetensors").resolve()
    with weights.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == weights.name

    # The other way round: their small files, and our weights to spare a second download.
    theirs = tmp_path / "theirs"
    config = Path(huggingface_hub.hf_hub_download(HUB_MODEL, "config.json", cache_dir=theirs))
    assert config.resolve().name == (folder / "config.json").resolve().name
    (config.parent / "model.safetensors").symlink_to(weights)
    assert Path(tool("fetch", HUB_MODEL, HF_HUB_CACHE=str(theirs), HF_HUB_OFFLINE="1")) == config.parent

    tiny_model("llama").save_pretrained(tmp_path / "tiny")
    tool("copy", tmp_path / "tiny", tmp_path / "out", "float32", ONE_FILE, folder)
    original = transformers.AutoTokenizer.from_pretrained(HUB_MODEL, **offline)
    copied = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    chat = [{"role": "user", "content": "Count to 12, s'il vous plaît."}]
    assert copied.apply_chat_template(chat) == original.apply_chat_template(chat)
    shutil.rmtree(cache)
