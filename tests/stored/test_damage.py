"""Any one value of a stored file may be wrong: the file is then used, or refused with a reason."""

import io
import json
import shutil
from contextlib import suppress

import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.console import Console

from storagebench.errors import Refused
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.preset_files import TomlDocument
from storagebench.runs.setup.presets import Preset, read_preset
from storagebench.runs.stored.history import read_result, wrap_corrupt_run
from storagebench.units import format_exact_size, parse_duration, parse_size
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.result import result_blocks
from tests.stored.test_format1 import RUN, STORED

WILD = [0, 1, -1, 7, 4096, 1 << 40, 1 << 61, 1e300, 0.5, "", "..", "row", "tp=4096", [], [[]], {}]
with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged(document, data):
    everywhere = list(places(document))
    holder, key = everywhere[data.draw(st.integers(0, len(everywhere) - 1))]
    if (value := data.draw(st.sampled_from([None, *WILD]))) is None:
        del holder[key]
    else:
        holder[key] = value
    return document


def plan_reading(folder, **flags):
    flags = {"checkpoint-folder": str(folder), "num-checkpoints-write": 0} | flags
    return plan_run(*Preset.of_workload("checkpointing").requests(flags)).document


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"),
    [("whole", "manifest.json"), ("sharded", "manifest.json"), ("sharded", "index.json")],
)
@with_files
@given(data=st.data())
def test_a_manifest_or_an_index(tmp_path, kind, name, data):
    (source,) = (STORED / kind).rglob(name)
    if not (copy := tmp_path / source.relative_to(STORED / kind)).exists():
        shutil.copytree(STORED / kind, tmp_path, dirs_exist_ok=True)
    copy.write_text(json.dumps(damaged(json.loads(source.read_text()), data)))
    with suppress(Refused):
        plan = plan_reading(tmp_path, **{"restore-layout": "tp=3"} if kind == "sharded" else {})
        assert plan.checkpoint_bytes >= 0


@pytest.mark.slow
@with_files
@given(data=st.data())
def test_an_event_log(tmp_path, data):
    lines = damaged([json.loads(line) for line in RUN.events_path.read_text().splitlines()], data)
    folder = RunFolder(tmp_path)
    folder.events_path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    with suppress(Refused), wrap_corrupt_run(tmp_path):
        Console(file=(shown := io.StringIO())).print(draw_all(result_blocks(read_result(folder))))
        assert "not an official" in shown.getvalue()


@given(data=st.data())
def test_a_preset(data):
    text = tomli_w.dumps(damaged(TomlDocument.read(RUN.spec_path).values, data))
    with suppress(Refused):
        (request,) = read_preset(TomlDocument.parse(text, "mine"), "mine").requests()
        assert plan_run(request).document.ranks >= 1


@given(st.text("0123456789._, -+=eEkKmMiIbBshtpd٣²\n", max_size=30))
def test_a_size_a_duration_or_a_layout(text):
    with suppress(ValueError):
        size_bytes = parse_size(text)
        assert size_bytes > 10**24 or parse_size(format_exact_size(size_bytes)) == size_bytes
    with suppress(ValueError):
        assert parse_duration(text) >= 0
    with suppress(ValueError):
        layout = Layout.parse(f"tp={text}")
        assert Layout.parse(str(layout)) == layout


def test_a_wild_histogram_bucket_is_a_damaged_line(tmp_path):
    text = RUN.events_path.read_text().replace('"counts":{', f'"counts":{{"{10**13}":1,', 1)
    (tmp_path / "events.jsonl").write_text(text)
    assert RunFolder(tmp_path).result().findings[0].rule == "damaged-log"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"files": [[]]}, "is damaged"),
        ({"files": [[["../../theirs", 1, "model"]]]}, "is damaged"),
        ({"files": [[["a_states.pt", -1, "model"]]]}, "is damaged"),
        ({"files": [[["a_states.pt", 1, "model"]]] * 2}, "is damaged"),
        ({"checkpoints": 1 << 40}, "is damaged"),
        ({"format": 2, "files": "reshaped"}, "newer release"),
    ],
)
def test_a_senseless_manifest_is_named(tmp_path, change, words):
    (path,) = shutil.copytree(STORED / "whole", tmp_path / "data").rglob("manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(Refused, match=words):
        plan_reading(tmp_path / "data")


def test_an_unreadable_manifest_hides_no_other_and_a_run_is_named_by_its_folder(tmp_path):
    (kept,) = shutil.copytree(STORED / "whole", tmp_path / "data").iterdir()
    (kept.with_name("storagebench-other") / "manifest.json").mkdir(parents=True)
    plan = plan_reading(kept.parent)
    assert any("Passed over" in finding.message for finding in plan.findings)
    assert plan_reading(kept.parent, **{"from-run": f"{kept}/"}).from_run == plan.from_run
