"""Profiles, cluster files, provisioning and pictures, through the command line."""

import json
import re
from html.parser import HTMLParser

import pytest
from command import pins
from test_cli import MODEL, ROOT, start_job

SAMPLE_CLUSTER = ROOT / "tests/samples/cluster.yaml"
ONE_SHAPE = "dataset=null"  # with data, a plan's times are means over the shapes of its steps


@pytest.fixture
def redco(build, tmp_path):
    return start_job(build, tmp_path)


def spans_of(trace):
    return [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]


def test_a_profile_is_written_and_used_from_then_on(redco):
    cache = {"XDG_CACHE_HOME": str(redco.folder / "home")}
    assert "a guess" in redco.output("plan", "job.yaml", "devices=2", **cache)
    assert "within a host" in redco.output("profile", "job.yaml", "devices=2", "--output", "here.yaml", **cache)
    assert "measured profile" in redco.output("plan", "job.yaml", "devices=2", **cache)
    assert "a guess" in redco.output("plan", "job.yaml", "devices=2", REDCO_SHM_DISABLE="1", **cache)
    assert redco.plan("cluster=here.yaml")["devices"] == 2


def test_a_cluster_file_of_format_1_sets_the_rates(redco):
    lines = SAMPLE_CLUSTER.read_text().splitlines()
    slow = "within_host: {latency_seconds: 0, bytes_per_second: 1000, interference: 0}"
    (redco.folder / "slow.yaml").write_text("\n".join(slow if "within_host" in line else line for line in lines))
    plan = redco.plan("cluster=slow.yaml", ONE_SHAPE, *pins(data=2, zero=0, overlap=False))
    assert plan["communication_seconds"] == pytest.approx(4 * plan["parameters"] / 1000, rel=1e-3)
    assert redco.plan(f"cluster={SAMPLE_CLUSTER}")["step_seconds"] < 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 3", "bad.yaml:1: this file has format 3"),
        ("threads: 1\n", "", "'threads' is missing"),
        ("threads: 1", "threads: 1\ncores: 2", "bad.yaml:5: unknown key 'cores'"),
        ("backend: cpu", "backend: tpu", "bad.yaml:3: 'backend' must be cpu or cuda"),
    ],
)
def test_a_bad_cluster_file_is_refused_with_its_line(redco, old, new, message):
    (redco.folder / "bad.yaml").write_text(SAMPLE_CLUSTER.read_text().replace(old, new))
    assert message in redco.refusal("plan", "job.yaml", "cluster=bad.yaml")


def test_a_host_too_small_for_offload_is_named_among_the_remedies(redco):
    sizes = ["model.config.hidden_size=2048", "model.config.intermediate_size=32768", "backend=cuda"]
    done = redco.run("plan", "job.yaml", *sizes, "cluster.gpu=3060", "devices=1", "cluster.host_memory=1GiB")
    assert done.returncode == 3
    assert re.search(r"with offload to [\d.]+ GiB of memory in each host, where there is 1.00 GiB", done.stderr)


def test_a_preset_takes_the_fewest_devices_and_offers_more(redco):
    plan = redco.plan("cluster.gpu=rtx4090", "backend=cuda")
    assert [offer["devices"] for offer in plan["device_counts"]] == [1, 2, 4, 8]
    assert "devices: fewest" in redco.refusal("plan", "job.yaml", "devices=2", "deadline=1h")


def test_a_presets_hosts_can_be_changed(redco):
    job = ["backend=cuda", "cluster.gpu=h100-80gb", *pins(data=8, zero=0, overlap=False)]
    one_host, two_hosts = redco.plan(*job), redco.plan(*job, "cluster.gpus_per_node=4")
    slow = redco.plan(*job, "cluster.gpus_per_node=4", "cluster.network_gbps=1", "cluster.host_memory=64GiB")
    assert one_host["communication_seconds"] < two_hosts["communication_seconds"] < slow["communication_seconds"]
    assert slow["memory"]["host_limit_bytes"] == 64 * 2**30


def test_the_runners_up_are_no_faster(redco):
    plan = redco.plan("devices=4")
    times = [other["step_seconds"] for other in plan["alternatives"] if other["fits"]]
    assert times and min(times) >= plan["step_seconds"]


@pytest.mark.parametrize(
    ("plan", "rows", "better"), [(pins(data=4), 5, 8), (pins(data=2, pipeline=3, schedule="1f1b"), 8, 36)]
)
def test_a_batch_that_leaves_devices_idle_gets_a_better_size(redco, plan, rows, better):
    def notes(command, size):
        return redco.run(command, "job.yaml", *plan, f"global_batch_size={size}", "max_steps=1").stderr

    for command in ["plan", "train"]:
        assert notes(command, rows).count(f"global_batch_size: {better} would") == 1
    assert "global_batch_size: " not in notes("plan", better)


def test_layers_that_differ_are_told_apart(redco):
    report = redco.output("plan", "job.yaml", *pins(tensor=2), "tactics=[{tensor: {blocks: 0-2}}]")
    assert re.search(r"layers\.\[0-2\]\.mlp.up_proj.weight +ffn/t hidden\n", report)
    assert re.search(r"layers\.\[3\]\.mlp.up_proj.weight +ffn hidden\n", report)
    assert re.search(r"except +model.embed_tokens, model.norm, lm_head, layer 3: no split\n", report)


def test_the_simulated_trace_lasts_as_long_as_the_step(redco):
    plan = redco.plan(ONE_SHAPE, *pins(pipeline=2, tensor=2), "--trace", "plan.trace")
    spans = spans_of(redco.folder / "plan.trace")
    assert {span["pid"] for span in spans} == {0, 2}
    assert max(span["ts"] + span["dur"] for span in spans) == pytest.approx(plan["step_seconds"] * 1e6)


def test_the_measured_trace_has_the_plans_collectives(redco):
    done = redco.run("train", "job.yaml", *pins(tensor=2, sequence=False, overlap=True), "--trace", "run.trace")
    assert done.returncode == 0 and "predicted  measured" in done.stderr
    [planned] = json.loads((redco.folder / "run/plan.json").read_text())["collectives"]
    names = [span["name"] for span in spans_of(redco.folder / "run.trace") if span["pid"] == 1]
    assert names.count("all_reduce") == planned["count"]
    assert "there is no folder" in redco.refusal("train", "job.yaml", "--trace", "nowhere/run.trace")


def test_the_page_keeps_names_as_text(redco):
    folder = redco.folder / "<img src=x>"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(MODEL))
    redco.plan(f"model={json.dumps(str(folder))}", "devices=2", "--html", "plan.html")
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.handle_data = texts.append
    parser.feed((redco.folder / "plan.html").read_text())
    assert {"svg", "rect", "table"} <= tags and not tags & {"img", "script", "link"}
    assert any(folder.name in text for text in texts)


def test_a_price_gives_costs_and_the_page_compares_them(redco):
    job = ["backend=cuda", "cluster.gpu=4090", "cluster.price=0.5", "max_steps=100000"]
    plan = redco.plan(*job, "--html", "plan.html")
    assert plan["cost"] == pytest.approx(0.5 * plan["device_hours"])
    assert all(offer["cost"] == pytest.approx(0.5 * offer["device_hours"]) for offer in plan["device_counts"])
    page = (redco.folder / "plan.html").read_text()
    assert "Cost against the number of devices" in page and "the limit, 23.5 GiB" in page
    report = redco.output("plan", "job.yaml", *job)
    assert f"{plan['cost']:.2f} in all; 0.50 an hour" in report
    assert "Weights" not in report
    assert "cost" in redco.plan("cluster.price=1")


def test_a_dry_run_says_first_that_fewer_devices_are_faster(redco):
    job = ["backend=cuda", "cluster.gpu=rtx4090", "parallel.pipeline=1"]
    plan = redco.plan(*job, "devices=7")
    offer = plan["faster_on_fewer"]
    fewer = redco.plan(*job, f"devices={offer['devices']}")
    assert offer["step_seconds"] == pytest.approx(fewer["step_seconds"], rel=0.02)
    assert offer["step_seconds"] < 0.9 * plan["step_seconds"]
    report = redco.output("plan", "job.yaml", *job, "devices=7")
    assert report.startswith(f"This job fits, but is faster with devices={offer['devices']}:")
    assert "of host memory in all" in redco.output("plan", "job.yaml", *job, "devices=1", "parallel.offload=true")


def test_a_job_beyond_the_limits_is_refused(redco):
    assert "'global_batch_size' must be" in redco.refusal("plan", "job.yaml", "global_batch_size=1000000000")
    deep = json.dumps(MODEL | {"num_hidden_layers": 100000})
    assert "at most 1,024 layers" in redco.refusal("plan", "job.yaml", f"model.config={deep}")
