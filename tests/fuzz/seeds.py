"""Writes a few good inputs for each fuzz target into FOLDER/TARGET, for the fuzzer to start from."""

import base64
import gzip
import io
import json
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests" / "oracle"))

import module_ops  # noqa: E402
import test_chat  # noqa: E402
import test_tokenizer  # noqa: E402


def safetensors() -> list[str | bytes]:
    tensors = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]},
        "b": {"dtype": "BF16", "shape": [2], "data_offsets": [8, 12]},
        "c": {"dtype": "BOOL", "shape": [], "data_offsets": [12, 13]},
    }
    header = json.dumps(tensors).encode()
    index = json.dumps({"weight_map": {"a": "1.safetensors"}})
    return [header + bytes(14), struct.pack("<Q", len(header)) + header + bytes(13), index, four_bits()]


def four_bits() -> bytes:
    state = {"shape": [3, 5], "dtype": "float32", "blocksize": 4, "nested_blocksize": 2, "nested_offset": 0.5}
    pieces = {"": ("U8", bytes(8)), ".absmax": ("U8", bytes(4)), ".nested_absmax": ("F32", bytes(8))}
    pieces |= {".quant_state.bitsandbytes__nf4": ("U8", json.dumps(state).encode())}
    pieces |= {".quant_map": ("F32", bytes(64)), ".nested_quant_map": ("F32", bytes(1024))}
    header, data = {}, b""
    for suffix, (dtype, own) in pieces.items():
        shape = [len(own) // (4 if dtype == "F32" else 1)]
        header["w" + suffix] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data + own)]}
        data += own
    return json.dumps(header).encode() + bytes(1) + data


def manifest() -> list[str | bytes]:
    stored = {"tensor": "w", "shape": [2, 3], "offset": 0, "strides": [3, 1]}
    fields = {"format": 1, "step": 1, "rows_seen": 8, "total_steps": 2, "learning_rate": 0.1, "seconds": 1.5}
    fields |= {"data_digest": "0f", "model_dtype": "bf16", "files": [{"name": "a", "bytes": 1, "checksum": "1e"}]}
    fields |= {"states": [{"name": "w", "shape": [2, 3], "stored_as": stored}]}
    return ['",' + json.dumps(fields)[1:]]


def tokenizer() -> list[str | bytes]:
    vocab = {token: index for index, token in enumerate(["<unk>", "a", "b", "ab", "\u2581", "##b", "<0xC3>", "<0xA9>"])}
    words = {"vocab": vocab, "unk_token": "<unk>"}
    models = [
        words | {"type": "BPE", "merges": ["a b"], "byte_fallback": True, "fuse_unk": True},
        words | {"type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9},
        {"type": "Unigram", "unk_id": 0, "vocab": [[token, -1.5] for token in vocab], "byte_fallback": True},
    ]
    table = base64.b64encode(struct.pack("<4I", 12, 0x61 << 10, 0x161 | 3 << 10, 0) + b"b\0").decode()
    decoders = [{"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 1}]
    split = {"type": "Split", "pattern": {"Regex": r"\p{L}+|\s*"}, "behavior": "MergedWithNext"}
    frame = {"single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {}}], "special_tokens": {"s": {"ids": [8]}}}
    frame["pair"] = [{"Sequence": {"id": name, "type_id": kind}} for kind, name in enumerate("AB")]
    stages = [
        *test_tokenizer.COMPONENTS,
        {"normalizer": {"type": "Precompiled", "precompiled_charsmap": table}},
        {"decoder": {"type": "Sequence", "decoders": decoders}, "pre_tokenizer": split},
        {"pre_tokenizer": {"type": "ByteLevel"}, "post_processor": frame | {"type": "TemplateProcessing"}},
    ]
    added = {"added_tokens": [{"id": 8, "content": "<s>", "lstrip": True, "rstrip": True, "single_word": False}]}
    text = "\0 ab <s> e\u0301é日本. AB\r\n"
    return [json.dumps(added | more | {"model": models[index % 3]}) + text for index, more in enumerate(stages)]


def template() -> list[str | bytes]:
    values = "".join(f"{{% set {name} = {value!r} %}}" for name, value in test_chat.VARIABLES.items())
    tags = [*("{{ " + expression + " }}" for expression in test_chat.expressions()), *test_chat.STATEMENTS]
    return [*(values + tag for tag in tags), *(path.read_text() for path in test_chat.TEMPLATES.iterdir())]


def table() -> list[str | bytes]:
    rows = 'Title\r\n\r\nPrompt;completion;\r\n"a ""b""\nc";é;\r\n;;\r\n'
    records = [*test_chat.RECORDS, {"input_ids": [1, 2], "labels": [-100, 2], "attention_mask": [1, 1]}]
    return [
        *(b"0" + rows.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "cp1252"]),
        b"4" + gzip.compress(b'sep=,\ninstruction, output\na, "b"\n'),
        '1messages\tid\n[{"role": "assistant", "content": "a"}]\t1\n',
        "2" + json.dumps(records, indent=1),
        "7" + "".join(json.dumps(record) + "\n" for record in records),
        ";" + "".join(json.dumps(record) + "\n" for record in records),
        b"\x40prompt,completion\na,b\n",
        b"\x80text,text_pair,label\na,b,1.0\nc,,true\n",
        b'\x83{"input_ids": [1, 2, 3], "token_type_ids": [0, 0, 1], "label": 1}',
        b'\xc3{"input_ids": [1, 2], "labels": [3, -100]}',
    ]


def hub() -> list[str | bytes]:
    return [
        '"api";r=0;t=55, "pages";r=3;t=9',
        "120",
        '<https://hub.invalid/tree?cursor=a%3D>; rel="prev", </tree?cursor=b>; rel="next"',
        "datasets/owner/name@refs/convert/parquet/**/train-*.parquet",
        "datasets/owner/name@v1%2Fa/data.jsonl",
        "train[-10%:99%](pct1_dropremainder) + train[1_000:]",
        "---\nconfigs:\n- config_name: en\n  data_dir: en\n  data_files: [{split: a, path: ['**/t[a-f]?t.*']}]\n---\n",
    ]


def job() -> list[str | bytes]:
    examples = [path.read_text() for path in sorted(ROOT.glob("configs/*.yaml"))]
    words = ["lora={r: 8, target_modules: [q_proj]}", "hosts=[a:2, b]", "memory_per_device=1.5GiB", "parallel.zero=3"]
    return [*examples, *(f"{examples[0]}\0{word}" for word in words)]


def cluster() -> list[str | bytes]:
    return [(ROOT / "tests/samples/cluster.yaml").read_text()]


def plan() -> list[str | bytes]:
    saved = json.loads((ROOT / "tests/samples/plan.json").read_text())
    return [json.dumps({key: saved[key] for key in ["format", "devices", "blocks", "strategy"]})]


def config() -> list[str | bytes]:
    families = ["llama", "mistral", "gpt2", "gptj", "opt", "bert", "roberta", "bart", "t5", "vit"]
    rope = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    llama = {"model_type": "llama", "hidden_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1}
    adapter = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": ["q"], "base_model_name_or_path": "a/b"}
    templates = {"chat_template": [{"name": "default", "template": "{{ bos_token }}"}], "bos_token": {"content": "<s>"}}
    tokens = {"added_tokens_decoder": {"2": {"content": "<s>"}}, "eos_token": "</s>", "add_bos_token": True}
    return [
        *("0" + json.dumps({"model_type": family}) for family in families),
        "0" + json.dumps(llama | {"rope_scaling": rope | {"original_max_position_embeddings": 16}}),
        "1" + json.dumps(adapter),
        "2" + json.dumps(templates),
        "3" + json.dumps(tokens | {"tokenizer_class": "LlamaTokenizer"}),
    ]


def exif() -> list[str | bytes]:
    """One entry, the orientation, in either byte order."""
    orders = {b"II": "<", b"MM": ">"}
    return [mark + struct.pack(f"{order}HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, 6, 0, 0) for mark, order in orders.items()]


def exported(module: torch.nn.Module, columns: dict[str, torch.Tensor]) -> io.BytesIO:
    rows = {name: {0: torch.export.Dim.DYNAMIC} for name in columns}
    torch.export.save(torch.export.export(module, (), columns, dynamic_shapes=rows), file := io.BytesIO())
    return file


def graph() -> list[str | bytes]:
    """One for each expression, without the notes that make up most of a graph's text."""
    seeds = []
    for group, members in (module_ops.GROUPS | module_ops.LAYERS).items():
        for name in members:
            with zipfile.ZipFile(exported(module_ops.Expressions(group, [name]), module_ops.columns(3))) as archive:
                text = archive.read(next(each for each in archive.namelist() if each.endswith("models/model.json")))
            seeds.append(
                json.dumps(json.loads(text, object_hook=lambda o: o | {"metadata": {}} if "metadata" in o else o))
            )
    return seeds


def archive() -> list[str | bytes]:
    arrays = {"a": np.asfortranarray(np.ones((2, 3))), "b": np.array([True]), "c": np.array(["text"])}
    np.savez(stored := io.BytesIO(), **arrays)
    np.savez_compressed(compressed := io.BytesIO(), **arrays)
    return [
        each.getvalue() for each in [stored, compressed, exported(torch.nn.Linear(2, 1), {"input": torch.ones(2, 2)})]
    ]


for make in [graph, archive, safetensors, manifest, tokenizer, template, table, hub, job, cluster, plan, config, exif]:
    folder = Path(sys.argv[1]) / make.__name__
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(make()):
        (folder / f"seed-{number}").write_bytes(seed.encode() if isinstance(seed, str) else seed)
