"""What the panes say, against the stored results of real runs."""

import re

from storagebench.runs.record.folder import RunFolder
from storagebench.units import format_bytes, format_rate, format_seconds
from storagebench.workloads import find_workload
from storagebench_tui.watch import Watch
from storagebench_tui.widgets.live_figures import traffic_lines
from storagebench_tui.widgets.live_steps import runner_lines, step_lines
from storagebench_tui.widgets.live_tiers import waterfall_lines
from tests.app import tiny
from tests.product import run_workload
from tests.simulated_hosts import needs_mpi, two_hosts


def last_frame(folder):
    return Watch([folder]).frame(0)


def ran(workload, place, **settings):
    result = run_workload(workload, place, target=place / "data", **settings)
    return result, last_frame(RunFolder(place / result.id))


def panes(result):
    workload = find_workload(result.workload).workload
    return workload.live(result, workload.details(result))


def cells(lines):
    return [re.split(r"\s{2,}", text.plain.strip()) for text in lines]


def test_tiers_and_traffic_show_the_results_figures_and_no_rate_for_the_modelled(finished):
    folder = finished("kvcache")
    frame, storage = last_frame(folder), folder.result().tiers["storage"]
    table = [text.plain for text in traffic_lines(frame, 140)]
    assert not any("GPU" in row for row in table)
    for row, traffic in zip(table[-2:], (storage.write, storage.read), strict=True):
        assert format_bytes(traffic.bytes) in row
        assert format_rate(traffic.bytes_per_second) in row
        assert format_seconds(traffic.latency_seconds.p50) in row
    waterfall = [text.plain for text in waterfall_lines(frame, 76)]
    assert waterfall[1].startswith("GPU*")
    assert format_bytes(storage.used_bytes) in waterfall[-1]


def test_few_rows_show_the_latest_steps(finished):
    rows = cells(step_lines(last_frame(finished("checkpointing")), 76, 3))
    assert [row[0][:6] for row in rows[1:]] == ["read 1", "read 2"]


@needs_mpi
def test_hosts_and_ranks_are_listed_slowest_first(tmp_path):
    settings = tiny.CHECKPOINTING | {"num-processes": 2, "time-between-checkpoints": 0}
    _, frame = ran("checkpointing", tmp_path, **settings | two_hosts(ranks_each=1))
    slower, faster = sorted(frame.state.steps[-1].ranks, key=lambda row: -row.seconds)
    rows = [text.plain for text in runner_lines(frame, 70, 8)][1:]
    starts = [slower.host, faster.host, f"rank {slower.rank}", f"rank {faster.rank}"]
    assert [row[: len(start)] for row, start in zip(rows, starts, strict=True)] == starts


def test_objects_show_their_request_rate(tmp_path):
    result, frame = ran("objects", tmp_path, num_objects=20, object_size="4KiB")
    heads, write, _ = (text.plain for text in traffic_lines(frame, 76, panes(result).shows_ops))
    assert "ops/s" in heads
    assert f" {20 / result.phases[0].seconds:,.0f} " in write


def test_a_replay_shows_how_far_it_is_behind(tmp_path):
    trace = tmp_path / "trace.csv"
    run_workload("kvcache", tmp_path, io_trace_log=trace, **tiny.KVCACHE)
    result, _ = ran("kvcache-replay", tmp_path, trace=trace)
    assert panes(result).note.removeprefix("worst lag ")[0].isdigit()
