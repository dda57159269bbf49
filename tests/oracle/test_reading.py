"""A model, an adapter and a tokenizer are read as transformers and PEFT read them, or refused by name."""

import dataclasses
import http.server
import inspect
import json
import re
import shutil
import threading

import pytest
from families import CONFIGS, LOADERS, Case, disturb, torch, transformers

peft = pytest.importorskip("peft")
safetensors = pytest.importorskip("safetensors.torch")

UNKNOWN = "does not know that key"
FAMILIES = [name for name, config in CONFIGS.items() if name == config["model_type"]]


def patch(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def add_tensors(folder, tensors):
    file = folder / "model.safetensors"
    safetensors.save_file(safetensors.load_file(file) | tensors, file, {"format": "pt"})


def eval_loss(case, *overrides):
    return json.loads(case.redco.output("eval", "job.yaml", "devices=1", "--json", *overrides))["eval_loss"]


def telling_value(annotation):
    """One that is not null, false or empty."""
    kinds = {"bool": True, "list": ["x"], "dict": {"0": "x"}, "str": "x"}
    return next((value for kind, value in kinds.items() if kind in str(annotation)), 1)


@pytest.fixture
def case(build, tmp_path):
    return Case(build, tmp_path, "llama", "causal_lm")


@pytest.mark.parametrize("family", FAMILIES)
def test_every_key_of_transformers_config_is_known(case, family):
    """A key that fails here is to be read in the family's file, or listed in harmless_keys.cpp."""
    config = transformers.AutoConfig.for_model(**CONFIGS[family])
    saved = json.loads(config.to_json_string(use_diff=False))
    kinds = {field.name: field.type for field in dataclasses.fields(config)}
    saved |= {alias: saved[name] for alias, name in config.attribute_map.items()}
    changes = {key: telling_value(kinds.get(key, "bool")) for key, value in saved.items() if not value}

    def outcome(keys):
        (case.folder / "source/config.json").write_text(json.dumps(keys))
        return case.redco.run("data", "job.yaml", "task=auto", "dataset=missing.jsonl").stderr

    assert "missing.jsonl" in outcome(saved)  # the config is read before the data is looked for
    assert UNKNOWN in outcome(saved | {"logit_scale": 2})
    for key, value in changes.items():
        assert UNKNOWN not in outcome(saved | {key: value}), key


def test_a_key_that_is_not_known_is_refused_until_it_is_turned_off(case):
    expected = case.loss_of(case.load())
    notes = {"unsloth_fixed": True, "unsloth_version": "2025.1", "is_llama_config": True, "rope_interleaved": False}
    notes |= {"transformers.js_config": {"kv_cache_dtype": "x"}, "_name_or_path": "/home/someone/base"}
    patch(case.folder / "source/config.json", **notes)
    assert eval_loss(case) == pytest.approx(expected, rel=1e-5)
    for key, value in [("is_causal", False), ("pruned_heads", {"0": [1]}), ("sliding_window", 4)]:
        assert f"'{key}' is" in case.redco.refusal("plan", "job.yaml", f"model.config.{key}={json.dumps(value)}")

    patch(case.folder / "source/config.json", auto_map={"AutoModel": "own.Model"})
    assert "'auto_map' is" in case.redco.refusal("plan", "job.yaml")
    assert case.redco.plan("model.as_is=true")["fits"]
    case.redco.train("devices=1", "max_steps=1", "model.config={auto_map: null}")
    assert not {"auto_map", "_name_or_path"} & json.loads((case.folder / "run/model/config.json").read_text()).keys()


@pytest.mark.parametrize(
    ("family", "task", "keys"),
    [
        ("gpt2", "causal_lm", {"n_special": 0, "predict_special_tokens": True}),  # gpt2-medium
        ("bart", "seq2seq", {"replacing_rate": 0, "student_decoder_layers": 2}),  # DistilBART
        ("bert", "masked_lm", {"emb_size": 24}),  # rubert-tiny
    ],
)
def test_keys_that_published_models_were_left_with_change_nothing(build, tmp_path, family, task, keys):
    case = Case(build, tmp_path, family, task)
    patch(tmp_path / "source/config.json", **keys)
    assert eval_loss(case) == pytest.approx(case.loss_of(case.load()), rel=1e-5)


def test_an_adapter_over_a_resized_vocabulary_is_read_once_its_size_is_given(build, tmp_path):
    case = Case(build, tmp_path, "mistral", "causal_lm", model="./adapter")
    base = case.load()
    base.resize_token_embeddings(base.config.vocab_size + 2)
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["embed_tokens", "lm_head"])
    tuned = disturb(peft.get_peft_model(base, config))
    tuned.save_pretrained(tmp_path / "adapter")
    assert "model.config.vocab_size" in case.redco.refusal("eval", "job.yaml")
    found = eval_loss(case, f"model.config.vocab_size={base.config.vocab_size}")
    assert found == pytest.approx(case.loss_of(tuned), rel=1e-5)


def test_mistral_slides_only_in_the_layers_that_say_so(build, tmp_path):
    case = Case(build, tmp_path, "mistral", "causal_lm")
    patch(tmp_path / "source/config.json", layer_types=["full_attention", "sliding_attention", "full_attention"])
    assert eval_loss(case) == pytest.approx(case.loss_of(case.load()), rel=1e-5)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 16}


@pytest.mark.parametrize("is_older", [False, True])
def test_an_override_of_one_rotary_setting_keeps_the_others(case, is_older):
    file = case.folder / "source/config.json"
    config = {key: value for key, value in json.loads(file.read_text()).items() if key != "rope_parameters"}
    rope = LLAMA3 | {"rope_theta": 50.0}
    file.write_text(
        json.dumps(config | ({"rope_theta": 50.0, "rope_scaling": LLAMA3} if is_older else {"rope_parameters": rope}))
    )
    for run, (override, expected) in enumerate(
        [
            ("rope_theta=7.0", rope | {"rope_theta": 7.0}),
            ("rope_scaling.factor=2.0", rope | {"factor": 2.0}),
            ("rope_parameters.factor=3.0", rope | {"factor": 3.0}),
            ("rope_scaling={type: linear, factor: 2.0}", {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0}),
            ("rope_scaling=null", {"rope_type": "default", "rope_theta": 50.0}),
        ]
    ):
        key, value = override.split("=")
        word = f"model.config={{{key}: {value}}}" if "." not in key else f"model.config.{override}"
        [step] = case.redco.train("devices=1", "max_steps=1", "global_batch_size=10", word, into=f"run{run}")
        saved = transformers.AutoConfig.from_pretrained(case.folder / f"run{run}/model")
        assert expected.items() <= saved.rope_parameters.items(), override
        model = LOADERS["causal_lm"].from_pretrained(case.folder / "source", config=saved)
        assert step["loss"] == pytest.approx(case.loss_of(model), rel=1e-5), override


@pytest.mark.parametrize(("family", "task"), [("llama", "causal_lm"), ("gpt2", "causal_lm"), ("t5", "seq2seq")])
def test_a_stored_head_wins_over_a_tied_config_if_it_differs(build, tmp_path, family, task):
    case = Case(build, tmp_path, family, task, devices=1)
    table = case.load().get_input_embeddings().weight.detach()
    add_tensors(tmp_path / "source", {"lm_head.weight": table.clone()})
    tied = case.redco.plan()["parameters"]
    head = table.clone()
    head[-1] += 1
    add_tensors(tmp_path / "source", {"lm_head.weight": head})
    assert case.redco.plan()["parameters"] == tied + table.numel()
    assert case.redco.plan("model.as_is=true")["parameters"] == tied
    assert eval_loss(case) == pytest.approx(case.loss_of(case.load()), rel=1e-5)
    case.redco.train()
    assert eval_loss(case) == pytest.approx(case.loss_of(case.load("run/model")), rel=1e-5)

    # The checkpoint alone tells of the head now.
    (tmp_path / "source/model.safetensors").unlink()
    assert "resuming after step" in case.redco.run("train", "job.yaml", "max_steps=9").stderr
    assert "is finished, so training would do nothing" in case.redco.run("plan", "job.yaml", "max_steps=9").stderr
    assert "training would be refused" in case.redco.run("plan", "job.yaml", "max_steps=5").stderr


@pytest.fixture
def hub(case):
    """Serves the case's model under any name, on the loopback interface. Gives the variables that point at it."""
    files = {file.name: file for file in (case.folder / "source").iterdir()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            listing = {"sha": "a" * 40, "siblings": [{"rfilename": name} for name in files]}
            body = files[name].read_bytes() if name in files else json.dumps(listing).encode()
            self.send_response(404 if "/tree/" in self.path else 200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", name)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        cache = {"HF_HUB_CACHE": str(case.folder / "hub"), "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        yield cache | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()


def test_training_plans_again_if_the_fetched_weights_show_another_model(case, hub):
    head = torch.ones_like(case.load().lm_head.weight)
    add_tensors(case.folder / "source", {"lm_head.weight": head})
    job = ["job.yaml", "model=someone/model", "devices=1"]
    tied = json.loads(case.redco.output("plan", *job, "--json", **hub))["parameters"]
    assert not list(case.folder.glob("hub/**/*.safetensors"))
    case.redco.output("train", *job, **hub)
    assert json.loads((case.folder / "run/plan.json").read_text())["parameters"] == tied + head.numel()


def test_a_tied_pair_that_differs_and_cannot_be_untied_is_refused(build, tmp_path):
    case = Case(build, tmp_path, "bart", "seq2seq")
    add_tensors(tmp_path / "source", {"lm_head.weight": torch.ones_like(case.load().lm_head.weight)})
    assert "'lm_head.weight' differs" in case.redco.refusal("eval", "job.yaml")


def test_a_tensor_that_nothing_reads_is_refused_unless_it_is_idle(case):
    expected = eval_loss(case)
    idle = ["model.layers.0.self_attn.rotary_emb.inv_freq", "v_head.summary.weight"]
    add_tensors(case.folder / "source", {name: torch.ones(2) for name in idle})
    assert eval_loss(case) == expected
    assert eval_loss(case, "model.config.num_hidden_layers=2") != expected
    add_tensors(case.folder / "source", {"model.layers.1.self_attn.q_norm.weight": torch.ones(4)})
    assert "'model.layers.1.self_attn.q_norm.weight'" in case.redco.refusal("train", "job.yaml")
    assert eval_loss(case, "model.as_is=true") == expected


@pytest.mark.parametrize("task", ["classification", None])
def test_a_classifier_takes_no_classes_from_a_head_for_tokens(build, tmp_path, task):
    case = Case(build, tmp_path, "bert", "token_classification", devices=1, max_steps=1)
    rows = [{"input_ids": row["input_ids"], "label": index % 2} for index, row in enumerate(case.rows)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert "the head is new" in case.redco.run("train", "job.yaml", f"task={task or 'null'}").stderr
    assert json.loads((tmp_path / "run/model/config.json").read_text())["id2label"] == {"0": "0", "1": "1"}


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_head_of_another_task_is_left_unread(build, tmp_path, family):
    case = Case(build, tmp_path, family, "masked_lm", devices=1, max_steps=1)
    rows = [{"input_ids": row["input_ids"], "label": index % 2} for index, row in enumerate(case.rows)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert "the head is new" in case.redco.run("train", "job.yaml", "task=classification").stderr


def test_every_key_of_pefts_config_is_read_harmless_or_refused(case):
    """A key that fails here is new in PEFT, and is on by default or changes how an adapter starts."""
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"])
    peft.get_peft_model(case.load(), config).save_pretrained(case.folder / "adapter")
    file = case.folder / "adapter/adapter_config.json"
    saved = json.loads(file.read_text())

    def is_refused(key, value):
        file.write_text(json.dumps(saved | {key: value}))
        said = case.redco.run("data", "job.yaml", "model=./adapter", "dataset=missing.jsonl").stderr
        assert f"'{key}' is" in said or "missing.jsonl" in said, said
        return "missing.jsonl" not in said

    assert not is_refused("r", 8)
    fields = {field.name: field for field in dataclasses.fields(config)}
    unset = [key for key in fields if not saved.get(key)]
    read = {"fan_in_fan_out", "use_rslora", "modules_to_save", "trainable_token_indices", "revision", "lora_dropout"}
    read |= {"target_parameters", "use_dora", "layers_to_transform"}
    harmless = {"auto_mapping", "runtime_config", "ensure_weight_tying", "layers_pattern"}
    harmless |= {f"{start}_config" for start in ["loftq", "eva", "corda", "astra", "lora_ga"]}
    assert {key for key in [*unset, "use_novelty"] if key not in read and not is_refused(key, True)} == harmless

    starts = re.findall(
        r'"(\w+)"', re.search(r"init_lora_weights: \((.*?)\) =", inspect.getsource(type(config)), re.S)[1]
    )
    passed = {start for start in [*starts, "pissa_niter_4", "lora_ga"] if not is_refused("init_lora_weights", start)}
    assert "pissa" in starts and passed == {"gaussian", "eva", "orthogonal", "nora"}


def test_an_adapter_finds_its_own_base_wherever_the_project_is(build, tmp_path, monkeypatch):
    first, copy, moved = tmp_path / "first", tmp_path / "copy", tmp_path / "deeper/moved"
    first.mkdir()
    case = Case(build, first, "llama", "causal_lm", lora={"r": 2}, devices=1)
    case.redco.train()
    case.redco.output("export", "run", "--output", "far/away/exported")
    expected = eval_loss(case)
    for file in [*first.glob("run/model/*"), *first.glob("far/away/exported/*")]:
        assert str(tmp_path).encode() not in file.read_bytes(), file

    shutil.copytree(first, copy)
    moved.parent.mkdir()
    first.rename(moved)
    shutil.copytree(copy, first, ignore=shutil.ignore_patterns("*.safetensors"))  # a decoy where it was trained
    case.redco.folder = tmp_path
    for index, source in enumerate(["copy/run", "copy/far/away/exported", "deeper/moved/run/model"]):
        case.redco.output("export", source, "--merge-lora", "--output", f"merged{index}")
        assert case.loss_of(case.load(tmp_path / f"merged{index}")) == pytest.approx(expected, rel=1e-4)
    monkeypatch.chdir(moved)
    assert case.loss_of(peft.AutoPeftModelForCausalLM.from_pretrained("run/model")) == pytest.approx(expected, rel=1e-4)

    table = case.load(copy / "source").get_input_embeddings().weight.detach().clone()
    table[-1] += 1
    add_tensors(copy / "source", {"model.embed_tokens.weight": table})
    merge = ["export", "copy/run/model", "--merge-lora", "--output", "merged"]
    assert "over other weights" in case.redco.refusal(*merge)
    (copy / "source").rename(tmp_path / "elsewhere")
    shutil.rmtree(first)
    assert "set base_model_name_or_path" in case.redco.refusal(*merge)
    patch(copy / "run/model/adapter_config.json", base_model_name_or_path=str(moved / "source"))
    case.redco.output(*merge)

    shutil.copytree(moved / "source", first / "source")
    (moved / "run").rename(tmp_path / "alone")  # a run that left its base behind
    case.redco.output("export", "alone", "--merge-lora", "--output", "merged-alone")
