"""`report_to: mlflow`, against MLflow's own server on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request

import pytest
from command import Redco

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
mlflow = pytest.importorskip("mlflow")

MODEL = {"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 257}


def address_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = address_of(spare)
    words = ["server", "--host", "127.0.0.1", "--port", address.split(":")[2], "--workers", "1"]
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *words, "--backend-store-uri", "sqlite:///runs.db"],
        cwd=folder,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        start_new_session=True,
    )
    try:
        while True:
            assert process.poll() is None
            try:
                urllib.request.urlopen(address + "/health")
                break
            except OSError:
                time.sleep(0.2)
        mlflow.MlflowClient(address).search_experiments()  # the first call makes its tables
        yield address
    finally:
        os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def redco(build, tmp_path) -> Redco:
    (tmp_path / "notes.txt").write_text("The same few words, again and again.\n" * 40)
    redco = Redco(build, tmp_path)
    keys = {"max_length": 16, "lr_scheduler_type": "constant", "warmup_steps": 0, "report_to": "mlflow"}
    dataset = {"path": "notes.txt", "eval_path": "notes.txt", "as_is": True}
    redco.write_job(model={"config": MODEL}, tokenizer="bytes", dataset=dataset, devices=2, **keys)
    return redco


def check_only_run(server, experiment, lines):
    client = mlflow.MlflowClient(server)
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    assert (run.info.status, run.info.run_name, run.data.params["max_length"]) == ("FINISHED", "run", "16")
    for name in ["loss", "eval_loss", "grad_norm"]:
        history = sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, name))
        assert history == [(line["step"], line[name]) for line in lines if name in line]


def test_a_resumed_run_stays_one_run(redco, server):
    variables = {"MLFLOW_TRACKING_URI": server, "MLFLOW_EXPERIMENT_NAME": "a name/with & signs"}
    redco.train("max_steps=3", **variables)
    check_only_run(server, "a name/with & signs", redco.train("max_steps=5", **variables))


@pytest.mark.parametrize("fault", ["refuses", "never answers"])
def test_a_server_that_is_down_stops_nothing_and_gets_the_steps_later(redco, server, fault):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        if fault == "never answers":
            down.listen()
        done = redco.run("train", "job.yaml", "max_steps=3", MLFLOW_TRACKING_URI=address_of(down))
    assert (done.returncode, "which are all in metrics.jsonl" in done.stderr) == (0, True), done.stderr
    check_only_run(server, fault, redco.train("max_steps=4", MLFLOW_TRACKING_URI=server, MLFLOW_EXPERIMENT_NAME=fault))


def test_a_job_with_no_server_is_refused_before_it_trains(redco):
    assert "set MLFLOW_TRACKING_URI" in redco.refusal("train", "job.yaml", MLFLOW_TRACKING_URI="")
    assert not (redco.folder / "run/metrics.jsonl").exists()
