"""Every workload on az://, against Azurite."""

import os
import threading

import pytest

from storagebench.errors import Refused
from storagebench.storage.backends import preflight
from storagebench.storage.location import Location
from storagebench.storage.s3 import preflight as preflight_module
from storagebench.storage.settings import StoreSettings
from storagebench.units import KIB, MIB
from tests.azurite import ACCOUNT, shared_access_signature
from tests.product import command, outcomes, run_workload
from tests.storage.s3.test_runs import CHECKPOINT, KV_CACHE


@pytest.fixture
def run(container, tmp_path):
    def run_to_the_end(workload, *, leaves_data=False, **settings):
        settings = {"target": container.location, "verify": "full"} | settings
        result = run_workload(workload, tmp_path / "runs", **settings)
        assert result.status == "completed", result.error
        assert settings.get("num_checkpoints_read") == 0 or outcomes(result, "verification") == {
            "pass"
        }
        assert [row.endpoint for row in result.endpoints] == [os.environ["AZURE_STORAGE_ENDPOINT"]]
        assert bool(container.keys()) == leaves_data
        return result

    return run_to_the_end


def test_objects_on_two_ranks(run):
    result = run("objects", num_objects=6, object_size=8 * KIB, range_size=KIB, num_processes=2)
    assert result.phases[1].verified_bytes == 48 * KIB


def test_a_checkpoint_larger_than_a_part(run):
    write, read = run("checkpointing", **CHECKPOINT).phases
    assert write.bytes == read.verified_bytes == 8 * MIB
    assert write.copy_seconds > 0


def test_a_resharded_restore(run):
    layouts = {"save_layout": "tp=2,pp=1,dp=1", "restore_layout": "tp=1,pp=1,dp=1"}
    settings = {"num_checkpoints_write": 1, "time_between_checkpoints": 0}
    run("checkpointing", checkpoint_size="8MiB", **layouts, **settings)


def test_the_kv_storage_tier(run):
    assert run("kvcache", **KV_CACHE).tiers["storage"].read.bytes > 0


def test_a_replay(run, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text(
        "Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n"
        "0,Write,1000,Tier-2,k,Evict\n1,Read,1000,Tier-2,k,Evict\n"
    )
    assert run("kvcache-replay", trace=trace, trace_speedup=0).phases[0].verified_bytes == 1000


def test_kept_data_is_read_by_a_later_run_and_then_cleaned(run, container, tmp_path):
    kept = run(
        "checkpointing", num_checkpoints_read=0, verify="sampled", leaves_data=True, **CHECKPOINT
    )
    later = run("checkpointing", num_checkpoints_write=0, leaves_data=True)
    assert (later.spec["from-run"], later.phases[0].verified_bytes) == (kept.id, 8 * MIB)
    flags = ["--results-dir", tmp_path / "runs", "--yes"]
    assert command("runs", "clean", kept.id, *flags).code == 0
    assert container.keys() == []


@pytest.mark.parametrize(
    ("token", "name", "words"),
    [
        (shared_access_signature(key=b"wrong"), None, "S3DLIO_AZURE_SAS_TOKEN"),
        (shared_access_signature("rl"), None, "Grant read, write, delete and list"),
        (shared_access_signature(), "absent", "Check the container's name"),
    ],
    ids=["signature", "permission", "container"],
)
def test_the_preflight_names_the_cause(container, tmp_path, token, name, words):
    os.environ["S3DLIO_AZURE_SAS_TOKEN"] = token
    location = f"az://{ACCOUNT}/{name or container.name}"
    outcome = command("objects", "run", "--location", location, "--results-dir", tmp_path)
    assert outcome.code == 2
    assert words in " ".join(outcome.stderr.split())
    assert "sig=" not in outcome.stderr


def test_the_preflight_gives_up_on_a_silent_server(container, monkeypatch):
    monkeypatch.setattr(preflight_module, "AZURE_SECONDS", 0.2)
    monkeypatch.setattr(
        preflight_module, "open_object_store", lambda *place: threading.Event().wait()
    )
    with pytest.raises(Refused, match=r"not answered for 0\.2 s.*--skip-preflight"):
        preflight([Location.parse(container.location)], StoreSettings(), writes=True)
