"""Metrics, as Prometheus itself reads them. Everything stays on loopback."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

import storagebench
from storagebench.runs.record.metrics import openmetrics_text
from storagebench.units import GIB
from tests.product import start
from tests.runs.stored import run_id, store_run

AWKWARD = 'a"b\\c} größe'
needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool, from Debian's package prometheus",
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=5) as reply:
        return reply.read()


def lint(text):
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_an_export_has_the_figures_of_whole_runs_only(tmp_path):
    whole = store_run(tmp_path, run_id(1), labels={"Git.sha": AWKWARD, "run": "x"}).result()
    stopped = store_run(tmp_path, run_id(2), status="stopped").result()
    text = openmetrics_text([whole, stopped, whole]).decode()
    families = {family.name: family.samples for family in text_string_to_metric_families(text)}
    rates = families["storagebench_figure_bytes_per_second"]
    assert [(s.labels["run"], s.labels["label_git_sha"], s.value) for s in rates] == [
        (whole.id, AWKWARD, 2 * GIB),
        (whole.id, AWKWARD, 4 * GIB),
    ]


@needs_prometheus
def test_promtool_accepts_the_export_of_every_stored_run():
    paths = (Path(__file__).parent.parent / "stored").glob("**/result.json")
    results = [storagebench.read_result(path.parent) for path in paths]
    assert len(results) > 1
    lint(openmetrics_text(results))


@pytest.mark.parametrize("address", ["", "0", "70000", "host", ":9464", "http://127.0.0.1:1"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(storagebench.Refused, match="PORT"):
        storagebench.plan("objects", metrics_listen=address)


def test_a_port_in_use_is_refused_before_any_io(tmp_path):
    settings = {"target": tmp_path / "data", "results_dir": tmp_path / "runs", "num_objects": 1}
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(storagebench.Refused, match="in use"),
    ):
        storagebench.run("objects", metrics_listen=taken.getsockname()[1], **settings)
    assert not list(tmp_path.iterdir())


@needs_prometheus
def test_prometheus_scrapes_a_live_run(tmp_path):
    ours, theirs = free_port(), free_port()
    job = {"job_name": "bench", "static_configs": [{"targets": [f"127.0.0.1:{ours}"]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'tsdb'}"]
    server = subprocess.Popen(["prometheus", *flags, f"--web.listen-address=127.0.0.1:{theirs}"])
    process = start(
        *("checkpointing", "run", "--checkpoint-size=2MiB", "--num-processes=1"),
        *("--num-checkpoints-write=2", "--time-between-checkpoints=60", "--target", tmp_path),
        *("--metrics-listen", ours, "--label", f"job={AWKWARD}"),
    )
    try:
        found, until = [], time.monotonic() + 35
        while not found and time.monotonic() < until:
            time.sleep(0.3)
            with suppress(OSError):
                reply = fetch(theirs, "/api/v1/query?query=storagebench_io_bytes_total%3E0")
                found = json.loads(reply)["data"]["result"]
        (series,) = found
        assert (series["metric"]["job"], series["metric"]["label_job"]) == ("bench", AWKWARD)
        assert int(series["value"][1]) == 2 << 20
        sockets = psutil.Process(process.pid).net_connections()
        assert [s.laddr for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", ours)]
        lint(fetch(ours, "/metrics"))
    finally:
        for own in (server, process):
            own.terminate()
            own.communicate(timeout=30)
