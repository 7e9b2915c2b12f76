from contextlib import closing
from dataclasses import replace

import pytest

from storagebench.checks import Finding
from storagebench.errors import Refused
from storagebench.runs.record import events
from storagebench.runs.record.event_log import EventReader, EventWriter, has_writer
from storagebench.runs.record.summary import build_result
from storagebench.runs.record.timeline import MAX_POINTS
from storagebench.runs.running.merger import Merger
from tests.product import outcomes
from tests.runs.synthetic import heartbeat, started_event

SECONDS = 400


@pytest.fixture
def log(tmp_path):
    path, merger = tmp_path / "events.jsonl", Merger(1)
    merger.host_of[0] = "host"
    with closing(EventWriter(path, started_event(ranks=1))) as writer:
        assert has_writer(path)
        for tick in range(1, 2 * SECONDS + 1):
            t = tick / 2
            merger.add(heartbeat(0, 0, t, {"storage.write.bytes": tick}, samples=2, done=False), t)
            writer.append(merger.sample(t))
            if tick % 100 == 0:
                finding = Finding(rule=f"at-{t}", outcome="warning", message="")
                writer.append(events.FindingEvent(t=t, finding=finding))
    assert not has_writer(path)
    return path


def test_seeking_gives_the_state_that_reading_from_the_start_does(log):
    seeker = EventReader(log)
    for t in (SECONDS, 0, 181.5, 59, 240, 120):
        assert seeker.seek(t) == EventReader(log).advance(t)


def test_seeking_does_not_read_the_start(log):
    lines = log.read_bytes().splitlines(keepends=True)
    lines[5] = b"x" * (len(lines[5]) - 1) + b"\n"
    whole = EventReader(log).advance()
    log.write_bytes(b"".join(lines))
    assert EventReader(log).seek() == whole


def test_the_timeline_is_bounded_and_loses_no_byte(log):
    state = EventReader(log).advance()
    points = state.timeline.points
    assert len(points) <= MAX_POINTS
    assert sum(point.seconds for point in points) == SECONDS
    moved = sum(point.counters["storage.write.bytes"] for point in points)
    assert moved == state.totals["write"].storage_bytes


def test_a_half_written_line_waits_for_its_end_and_a_damaged_one_is_counted(log):
    content, whole = log.read_bytes(), EventReader(log).advance()
    reader = EventReader(log)
    log.write_bytes(content[: len(content) // 2])
    assert 0 < reader.advance().t < SECONDS
    log.write_bytes(content + b'{"type": "sample"}\n')
    assert reader.advance() == replace(whole, damaged_lines=1)
    assert outcomes(build_result(reader.state), "damaged-log") == {"fail"}
    assert not outcomes(build_result(whole), "damaged-log")


@pytest.mark.parametrize("key", [b'"id"', b'"renamed"'])
def test_a_newer_format_is_refused(log, key):
    log.write_bytes(log.read_bytes().replace(b'"format":1,"id"', b'"format":2,' + key, 1))
    with pytest.raises(Refused, match="newer release"):
        EventReader(log).advance()


def test_a_sample_does_not_grow_with_the_ranks():
    def sample_bytes(ranks):
        merger = Merger(ranks)
        for rank in range(ranks):
            merger.host_of[rank] = f"host{rank // 8}"
            merger.add(heartbeat(rank, 0, 1, {"storage.write.bytes": 9}, samples=50, done=False), 1)
        return len(merger.sample(1).model_dump_json())

    assert sample_bytes(1024) < 1.1 * sample_bytes(64)
