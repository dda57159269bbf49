"""The command line as a user meets it. Nothing here needs more than pytest."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest
from command import TIMEOUT_SECONDS, Redco, pins

ROOT = Path(__file__).resolve().parents[2]
SAMPLE_PLAN = ROOT / "tests/samples/plan.json"
MODEL = {"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 32, "num_attention_heads": 4}
MODEL |= {"num_key_value_heads": 2, "intermediate_size": 48, "vocab_size": 257}
PARAMETERS = 2 * 257 * 32 + 4 * (2 * 32 * 32 + 2 * 16 * 32 + 3 * 48 * 32 + 2 * 32) + 32
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]


def start_job(build, folder):
    (folder / "notes.txt").write_text("".join(f"{number} squared is {number**2}.\n" for number in range(40)))
    redco = Redco(build, folder)
    redco.write_job(model={"config": MODEL}, tokenizer="bytes", dataset="notes.txt", max_length=16, max_steps=3)
    return redco


@pytest.fixture
def redco(build, tmp_path):
    return start_job(build, tmp_path)


def losses(metrics):
    return [line["loss"] for line in metrics]


@pytest.fixture(scope="module")
def one_device(build, tmp_path_factory):
    """Equals the losses of the job under any plan."""
    return pytest.approx(losses(start_job(build, tmp_path_factory.mktemp("one")).train(*pins())), rel=1e-5)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_writes_its_files_and_keeps_progress_off_standard_output(redco, one_device):
    done = redco.run("train", "job.yaml", *pins(data=2))
    assert done.returncode == 0, done.stderr
    run = redco.folder / "run"
    assert re.fullmatch(rf"trained 3 steps .* {re.escape(str(run))}/model\n", done.stdout)
    assert re.findall(r"^step (\d)/3  loss \d\.\d+ .*tokens/s", done.stderr, re.MULTILINE) == ["1", "2", "3"]
    assert "\033" not in done.stderr

    metrics = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert losses(metrics) == one_device
    assert metrics[0].keys() >= {"grad_norm", "learning_rate", "step_seconds", "epoch"}
    assert [metrics[0][key] for key in ("step", "tokens", "trained_tokens", "learning_rate")] == [1, 128, 120, 0]
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["steps"], len(summary["peak_bytes"])) == (3, 2)
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= {path.name for path in (run / "model").iterdir()}
    # The spec that it wrote is a job, with the defaults filled in.
    assert "learning_rate: 0.001\n" in (run / "spec.yaml").read_text()
    again = json.loads(redco.output("plan", "run/spec.yaml", "--json"))
    assert again["strategy"] == json.loads((run / "plan.json").read_text())["strategy"]


def test_a_dry_run_shows_what_the_next_start_would_do(redco):
    redco.train("devices=2", "parallel.tensor=2", "precision=bf16")
    before = files_in(redco.folder / "run")
    assert redco.plan("devices=2")["strategy"] == json.loads(before[redco.folder / "run/plan.json"])["strategy"]
    assert ", bf16," in redco.output("plan", "job.yaml", "devices=2")
    assert ", fp32," in redco.output("train", "job.yaml", "devices=2", "--dry-run", "--restart")
    other = redco.run("plan", "job.yaml", "seed=1")
    assert (other.returncode, ", fp32," in other.stdout) == (0, True)
    assert "holds a run with another seed" in other.stderr
    assert files_in(redco.folder / "run") == before
    (redco.folder / "run/spec.yaml").write_text("[")
    assert ", fp32," in redco.output("plan", "job.yaml")


def test_an_output_goes_through_a_link_and_into_a_pipe(redco):
    (redco.folder / "link").symlink_to("page.html")
    (redco.folder / "pipe").symlink_to("/proc/self/fd/1")
    assert "traceEvents" in redco.output("plan", "job.yaml", "--html", "link", "--trace", "pipe")
    assert "<html" in (redco.folder / "page.html").read_text()
    redco.output("plan", "job.yaml", "--trace", "pipe", starter=["sh", "-c", 'echo old >log; "$@" >>log', "sh"])
    assert re.match(r"old\n.*traceEvents.*This job fits", (redco.folder / "log").read_text(), re.DOTALL)
    assert "it is a folder" in redco.refusal("train", "job.yaml", "--trace", ".")


def test_zero_before_auto_splits_only_the_weights(redco):
    pinned = redco.plan(*pins(data=2), "parallel.zero=3", "parallel.overlap=false")
    listed = redco.plan(*pins(data=2), "tactics=[{zero: {stage: 3}}, auto]", "parallel.overlap=false")
    assert listed["collectives"] == pinned["collectives"]


def test_a_frozen_tied_weight_counts_once_in_a_pipeline(redco):
    adapted = ["lora.r=2", "model.config.tie_word_embeddings=true"]
    alone, piped = redco.plan(*adapted, *pins()), redco.plan(*adapted, *pins(pipeline=2))
    assert (piped["parameters"], len(piped["tensors"])) == (alone["parameters"], len(alone["tensors"]))


def test_eval_passes_over_a_pin_that_only_a_gpus_training_uses(redco):
    assert "eval_loss" in redco.output("eval", "job.yaml", "devices=1", "parallel.offload=true")


def test_logging_steps_thins_the_metrics(redco):
    assert [line["step"] for line in redco.train(*pins(), "max_steps=5", "logging_steps=2")] == [2, 4, 5]


def test_the_runs_length_in_epochs_or_tokens(redco):
    """An epoch is 49 rows of 16 tokens, in 7 steps."""
    job = [*pins(), "global_batch_size=7", "max_steps=-1"]
    epochs = redco.train(*job, "num_train_epochs=1.5", "warmup_ratio=0.3", "full_determinism=true")
    assert (len(epochs), epochs[6]["epoch"]) == (11, 1)
    assert max(epochs, key=lambda line: line["learning_rate"])["step"] == 5
    tokens = [line["tokens"] for line in redco.train(*job, "max_tokens=1K", into="tokens")]
    assert sum(tokens[:-1]) < 1000 <= sum(tokens)


def test_the_schedule_advances_once_in_a_step_on_any_plan(redco):
    metrics = redco.train(*pins(data=2, pipeline=2, micro_batch_size=1), "warmup_steps=0", "learning_rate=0.003")
    assert [line["learning_rate"] for line in metrics] == pytest.approx([0.003, 0.002, 0.001])


def test_a_run_that_diverges_fails_and_says_what_to_try(redco):
    wild = ["optim=sgd", "learning_rate=1e30", "max_grad_norm=0", "max_steps=20"]
    assert "lower learning_rate" in redco.refusal("train", "job.yaml", *pins(data=2), *wild, code=1)
    assert not (redco.folder / "run/model").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian job.yaml", "'trian' is not a command; did you mean 'train'?"),
        ("train", "the job names no model"),
        ("train absent.yaml", "absent.yaml: cannot read it"),
        ("train job.yaml --json", "--json requires --dry-run"),
        ("train job.yaml --max-steps 2", "write max_steps=VALUE"),
        ("--dry-run train job.yaml", "see `redco --help`"),
        ("plan job.yaml --show all", "graph,program"),
        ("train job.yaml devices 2", "'devices' is not KEY=VALUE"),
        ("train job.yaml learning_rte=1", "did you mean 'learning_rate'?"),
        ("train job.yaml per_device_train_batch_size=4", "write global_batch_size"),
        ("train job.yaml dataset=null", "names no data"),
        ("train job.yaml dataset=absent.txt", "absent.txt"),
        ("train job.yaml model=./absent", "absent"),
        ("train job.yaml model.config.model_type=mamba", "not an architecture that redco has"),
        ("train job.yaml model.config.hiden_size=8", "did you mean 'hidden_size'?"),
        ("train job.yaml model.config.vocab_size=100", "notes.txt:1: the tokenizer gives id"),
        ("train job.yaml tokenizer=null", "the model has no tokenizer"),
        ("train job.yaml max_length=5000", "the model has only 2048 positions"),
        ("train job.yaml devices=4 parallel.tensor=3", "the degrees must multiply to devices=4"),
        ("train job.yaml parallel.data=65536 parallel.tensor=65536", "redco plans for at most"),
        ("train job.yaml parallel.offload=true", "this job runs on the CPU"),
        ("train job.yaml backend=auto cluster.gpu=h200", "a preset is for the dry run"),
        ("plan job.yaml backend=auto cluster.gpu=h101", "h100-80gb"),
        ("plan job.yaml backend=auto cluster.gpu=T4", "cannot train on the T4: it is older than Ampere"),
        ("train job.yaml output_dir=notes.txt", "is a file"),
        ("train job.yaml plan=notes.txt", "this is not a plan that redco wrote"),
    ],
)
def test_a_mistake_gets_one_message_and_begins_no_run(redco, words, message):
    assert message in redco.refusal(*words.split())
    assert not (redco.folder / "run").exists()


def test_a_mistake_in_a_file_names_its_line(redco):
    (redco.folder / "rows.jsonl").write_text('{"text": "whole"}\n{"text": "cut o')
    assert "rows.jsonl:2" in redco.refusal("train", "job.yaml", "dataset=rows.jsonl", "devices=2")
    with (redco.folder / "job.yaml").open("a") as job:
        job.write("tactics:\n- data\n- split: {values: '*.mpl.*', dim: ffn, over: t}\n")
    assert "job.yaml:11: '*.mpl.*' matches no parameter" in redco.refusal("train", "job.yaml", *pins(data=2, tensor=2))


def test_help_and_version(redco):
    assert re.match(r"redco \d+\.\d+\.\d+\ncommit: .+\nback ends: cpu", redco.output("--version"))
    assert "--dry-run" in redco.output("train", "--help")
    bare = redco.run()
    assert (bare.returncode, "train" in bare.stderr) == (2, True)


def test_a_job_that_does_not_fit_exits_with_3_and_still_shows_the_nearest_plan(redco):
    tight = ["job.yaml", "devices=2", "memory_per_device=1MiB"]
    assert "this job needs" in redco.refusal("train", *tight, code=3)
    assert not (redco.folder / "run").exists()
    assert redco.run("plan", *tight).stdout.startswith("This job does not fit")
    done = redco.run("plan", *tight, "--json")
    assert (done.returncode, json.loads(done.stdout)["fits"]) == (3, False)


def test_a_dry_run_is_one_screen_and_writes_nothing(redco):
    before = files_in(redco.folder)
    job = ["job.yaml", *pins(data=2, tensor=2), "memory_per_device=1GiB"]
    text = redco.output("train", *job, "--dry-run")
    assert text == redco.output("plan", *job)
    assert text.startswith("This job fits")
    for part in ["data 2", "tensor 2", "model.layers.*.mlp.up_proj.weight", "ffn/t", "activations", "all_"]:
        assert part in text
    assert len(text.splitlines()) <= 40
    assert files_in(redco.folder) == before
    assert not (redco.folder / "run").exists()


def test_a_dry_run_needs_no_file_data_or_gpu(redco):
    question = [f"model.config={json.dumps(MODEL)}", "cluster.gpu=h100-80gb", "devices=16", "--json"]
    plan = json.loads(redco.output("plan", *question))
    assert [plan[key] for key in ("backend", "devices", "steps", "total_seconds")] == ["cuda", 16, None, None]


def test_the_plan_as_json(redco):
    parallel = {"data": 2, "tensor": 2, "pipeline": 2, "context": 1, "zero": 1, "sequence": True, "recompute": "full"}
    parallel |= {"micro_batch_size": 2, "schedule": "1f1b", "virtual_stages": 1, "offload": False, "overlap": False}
    parallel["expert"] = 1
    plan = redco.plan(*pins(**parallel))
    assert [plan[key] for key in ("format", "fits", "devices", "backend", "steps")] == [1, True, 8, "cpu", 3]
    assert (plan["parameters"], plan["parallel"]) == (PARAMETERS, parallel)
    assert plan["total_seconds"] == pytest.approx(3 * plan["step_seconds"])
    assert plan["device_hours"] == pytest.approx(8 * plan["total_seconds"] / 3600)
    assert 0 < plan["mfu"] < 1

    blocks = {block["name"]: block for block in plan["blocks"]}
    assert blocks["model.layers.3"].items() >= {"stage": 1, "data": 2, "tensor": 2, "zero": 1}.items()
    tensor = next(tensor for tensor in plan["tensors"] if tensor["name"] == "model.layers.0.mlp.up_proj.weight")
    assert (tensor["layout"], tensor["shards"], "tensor" in tensor["reason"]) == ("ffn/t,d hidden", 4, True)
    assert {each["kind"] for each in plan["collectives"]} >= {"all_gather", "reduce_scatter", "send"}

    ranks = plan["memory"]["ranks"]
    assert [rank["rank"] for rank in ranks] == list(range(8))
    assert plan["memory"]["peak_bytes"] == max(rank["peak_bytes"] for rank in ranks)
    parts = ["parameters", "gradients", "optimizer", "activations", "buffers", "reserved"]
    assert [sum(rank[part] for part in parts) for rank in ranks] == [rank["peak_bytes"] for rank in ranks]


def test_show_and_explain(redco):
    job = ["plan", "job.yaml", *pins(data=2, tensor=2, zero=3, sequence=False, recompute="none", overlap=False)]
    assert "hidden +t] = contract" in redco.output(*job, "--show", "graph")
    program = redco.output(*job, "--show", "program")
    assert program.startswith("rank 0")
    assert re.search(r"all_reduce .* among 0,1\n", program)
    assert re.search(r"all_gather .* among 0,2\n", program)

    explanation = redco.output(*job, "--explain")
    steps = re.findall(r"^  \d\. (.*?)  +[\d.]+ MiB .*all_reduce", explanation, re.MULTILINE)
    assert steps[:3] == ["data over d", "tensor over t", "zero 3 over d"]
    assert re.search(r"up_proj.weight +ffn/t,d hidden +tactic 2 \(tensor\) splits ffn over t", explanation)


def test_tactics_mix_strategies_and_leave_the_result_alone(redco, one_device):
    tactics = [
        {"whole": {"values": "lm_head.weight"}},
        "data",
        {"split": {"values": "*.mlp.up_proj.weight", "dim": "ffn", "over": "t", "blocks": "0-1"}},
        {"data": {"over": "t", "blocks": "2-3"}},
        {"zero": {"stage": 3, "blocks": "2-output"}},
        {"recompute": {"mode": "full", "blocks": 0}},
    ]
    assert losses(redco.train(*pins(data=2, tensor=2), f"tactics={json.dumps(tactics)}")) == one_device
    plan = json.loads((redco.folder / "run/plan.json").read_text())
    layouts = {tensor["name"]: tensor["layout"] for tensor in plan["tensors"]}
    assert layouts["lm_head.weight"] == "vocab hidden"
    assert layouts["model.layers.1.mlp.down_proj.weight"] == "hidden ffn/t"
    assert layouts["model.layers.2.mlp.down_proj.weight"] == "hidden/d ffn"
    assert [block["recompute"] for block in plan["blocks"][1:3]] == ["full", "none"]


@pytest.mark.parametrize(
    ("tactics", "message"),
    [
        ("[tensr]", "tensor"),
        ("[{zero: {over: d}}]", "the zero tactic needs 'stage'"),
        ("[{data: {over: q}}]", "the mesh has no axis 'q'"),
        ("[{data: {blocks: 2-9}}]", "input, 0 to 3, and output"),
        ("[{whole: {values: lm_head.wieght}}]", "did you mean 'lm_head.weight'?"),
        ("[{split: {values: lm_head.weight, dim: ffn, over: t}}]", "It is [vocab=257 hidden=32]"),
        ("[tensor, {split: {values: lm_head.weight, dim: hidden, over: t}}]", "an earlier tactic has used that axis"),
    ],
)
def test_a_tactic_that_cannot_be_says_why(redco, tactics, message):
    assert message in redco.refusal("plan", "job.yaml", *pins(tensor=2), f"tactics={tactics}")


def test_a_saved_plan_compiles_to_the_same_programs(redco):
    chosen = pins(data=2, tensor=2, pipeline=2, zero=2, schedule="interleaved", recompute="selective")
    (redco.folder / "saved.json").write_text(redco.output("plan", "job.yaml", *chosen, "--json"))
    show = ["plan", "job.yaml", "--show", "program"]
    assert redco.output(*show, "plan=saved.json") == redco.output(*show, *chosen)


def test_a_plan_of_format_1_still_runs(redco, one_device):
    assert losses(redco.train(f"plan={SAMPLE_PLAN}")) == one_device
    ran, sample = json.loads((redco.folder / "run/plan.json").read_text()), json.loads(SAMPLE_PLAN.read_text())
    assert ran["parallel"].items() >= sample["parallel"].items()
    assert ran["strategy"]["tactics"] == sample["strategy"]["tactics"]


def test_a_saved_plan_is_refused_where_it_does_not_belong(redco):
    def refusal(text, *overrides):
        (redco.folder / "saved.json").write_text(text)
        return redco.refusal("plan", "job.yaml", "plan=saved.json", *overrides)

    text = SAMPLE_PLAN.read_text()
    assert "is a plan for 4 devices" in refusal(text, "devices=2")
    assert "for another model" in refusal(text, "model.config.num_hidden_layers=3")
    assert "cannot go with 'parallel'" in refusal(text, "parallel.zero=1")
    assert "from a later redco" in refusal(json.dumps(json.loads(text) | {"format": 2}))
    assert "do not multiply" in refusal(json.dumps(json.loads(text) | {"devices": 3}))
    assert "saved.json" in refusal(text[: len(text) // 2])
    for edit, cause in [
        ({"lane": 2}, "a key 'lane'"),
        ({"offload": True}, "runs on the CPU"),
        ({"stage_starts": ["model.embed_tokens", "model.layers.9"]}, "none of its blocks"),
    ]:
        assert cause in refusal(json.dumps(json.loads(text) | {"strategy": json.loads(text)["strategy"] | edit}))


def test_a_saved_plan_is_read_as_windows_saves_it(redco):
    """PowerShell's `>` writes UTF-16."""
    (redco.folder / "saved.json").write_text(SAMPLE_PLAN.read_text(), encoding="utf-16", newline="\r\n")
    assert redco.plan("plan=saved.json")["strategy"] == redco.plan(f"plan={SAMPLE_PLAN}")["strategy"]


def test_the_users_own_mpirun(redco, one_device):
    assert losses(redco.train("parallel.tensor=2", starter=MPIRUN)) == one_device
    assert json.loads(redco.output("plan", "job.yaml", "--json", starter=MPIRUN))["devices"] == 2
    elsewhere = ["train", "job.yaml", "output_dir=other"]
    assert "start it with -n 3" in redco.refusal(*elsewhere, "devices=3", starter=MPIRUN)
    assert "unknown key" in redco.refusal(*elsewhere, "sed=1", starter=MPIRUN)


def test_without_shared_memory(redco, one_device):
    assert losses(redco.train(*pins(data=2, context=2, zero=3), REDCO_SHM_DISABLE="1")) == one_device


def on_terminal(redco, *words, columns=100, **variables):
    """What a terminal is sent."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    process = subprocess.Popen(
        [redco.binary, *words], cwd=redco.folder, env=environment, stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    sent = b""
    with suppress(OSError):  # how Linux tells that the other side has closed
        while chunk := os.read(ours, 65536):
            sent += chunk
    os.close(ours)
    process.wait(TIMEOUT_SECONDS)
    return sent.decode()


@pytest.mark.parametrize("devices", [1, 2])
def test_a_terminal_gets_a_bar_that_fits_it(redco, devices):
    sent = on_terminal(redco, "train", "job.yaml", *pins(data=devices), columns=70)
    bar = re.search(r"\r\033\[K(\[=+ +\] step 1/3  loss [\d.]+  [\d,]+ tokens/s .*? left)\r\033\[K", sent)
    assert bar, sent
    assert len(bar[1]) < 70
    assert re.search(r"step 3/3 .*\r\n.*predicted  measured\r\n.*a step.*\n.*memory.*\r\ntrained 3 steps", sent)


def test_colour_is_only_for_a_terminal_that_wants_it(redco):
    assert "\033[1;31merror:" in on_terminal(redco, "trian")
    assert not re.search(r"\033\[[\d;]*m", on_terminal(redco, "trian", NO_COLOR="1"))
    assert "\033" not in on_terminal(redco, "train", "job.yaml", *pins(), TERM="dumb")


def test_auto_says_first_why_it_takes_the_cpu(redco):
    for command in ["plan", "train", "eval", "predict --input notes.txt --output -"]:
        done = redco.run(
            *command.split(), "job.yaml", "backend=auto", "generation.max_new_tokens=1", CUDA_VISIBLE_DEVICES=""
        )
        assert done.returncode == 0 and done.stderr.startswith("note: using the CPU, because "), done.stderr
    assert "backend is cuda, but" in redco.refusal("train", "job.yaml", "backend=cuda", CUDA_VISIBLE_DEVICES="")


def test_doctor(redco):
    report = redco.output("doctor", CUDA_VISIBLE_DEVICES="")
    assert re.search(r"(\d+) of \1 kernel checks pass", report)
    assert "an all-reduce among 2 CPU ranks is right" in report
    assert report.endswith("All is well.\n")


def test_openmps_own_binding_costs_no_core(redco):
    def device(**variables):
        return re.search(r"CPU rank of \d+", redco.output("plan", "job.yaml", "devices=1", **variables))[0]

    assert device(OMP_PROC_BIND="true") == device(OMP_PLACES="threads") == device()
