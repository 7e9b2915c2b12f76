import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.errors import Refused
from storagebench.workloads.replay.schedule import DELETE, READ, WRITE, Lifetimes
from storagebench.workloads.replay.trace_slice import Bounds, TraceSlice, read_slice

ROWS = (
    (0, "Write", 99, "on the GPU", 0),
    (10, "Write", 100, "a"),
    (11, "Read", 200, "../old"),
    (20, "Read", 100, "a"),
    (30, "Write", 300, "b"),
)


def columns(rows):
    return list(zip(rows.seconds, rows.is_write, rows.size_bytes, rows.keys, strict=True))


def test_only_storage_rows_are_taken_and_the_wait_for_the_first_is_dropped(io_trace):
    rows = read_slice(io_trace(*ROWS), Bounds())
    assert columns(rows) == [(0, 1, 100, 0), (1, 0, 200, 1), (10, 0, 100, 0), (20, 1, 300, 2)]
    assert rows.first_row_seconds == 10


@pytest.mark.parametrize(
    ("bounds", "sizes"),
    [
        (Bounds(start_seconds=11), [200, 100, 300]),
        (Bounds(start_seconds=11, duration_seconds=19), [200, 100]),
        (Bounds(max_bytes=399), [100, 200]),
        (Bounds(max_bytes=400), [100, 200, 100]),
    ],
)
def test_slices(io_trace, bounds, sizes):
    assert list(read_slice(io_trace(*ROWS), bounds).size_bytes) == sizes


def test_times_out_of_order_do_not_reorder_a_key(io_trace):
    path = io_trace((2, "Write", 1, "a"), (1, "Read", 1, "a"), (1.5, "Write", 2, "b"))
    assert columns(read_slice(path, Bounds())) == [(0, 1, 2, 1), (0.5, 1, 1, 0), (0.5, 0, 1, 0)]


def test_a_read_of_another_size_gets_an_object_of_its_own(io_trace):
    rows = read_slice(io_trace((0, "Write", 8, "a"), (1, "Read", 4, "a")), Bounds())
    (schedule,) = Lifetimes(rows, 1).schedules(100)
    assert (rows.first_resized_line, schedule.made_beforehand) == (3, {1: 4})


@pytest.mark.parametrize(
    ("rows", "bounds", "cause"),
    [
        ([*ROWS, (31, "Erase", 1, "a")], Bounds(), "trace.csv, line 7: Operation is 'Erase'"),
        ([(0, "Read", "big", "a", 0)], Bounds(), "line 2: Object_Size_Bytes is 'big'"),
        ([(0, "Read", 1, "a", 3)], Bounds(), "line 2: Tier is 'Tier-3'"),
        ([(0, "Read", 1, " ")], Bounds(), "line 2: Key is empty"),
        ([(0, "Read", 1 << 50, "a")], Bounds(), "line 2: the object is over the limit"),
        ([*ROWS, (-100, "Read", 1, "c")], Bounds(), "line 7: its time is 130 s before"),
        (ROWS[:1], Bounds(), "never reached the storage tier"),
        (ROWS, Bounds(duration_seconds=5), "they run from 10.0 s to 30.0 s"),
        (ROWS, Bounds(max_bytes=5), "less than the first object"),
        ([], Bounds(), "has no rows"),
    ],
    ids=range(10),
)
def test_refusals(io_trace, rows, bounds, cause):
    with pytest.raises(Refused, match=cause):
        read_slice(io_trace(*rows), bounds)


def test_an_object_that_is_read_again_outlives_a_newer_one_that_is_not(io_trace):
    steps = ("Write", "a"), ("Write", "b"), ("Write", "c"), ("Read", "a")
    path = io_trace(*((at, verb, 10, key) for at, (verb, key) in enumerate(steps)))
    lifetimes = Lifetimes(read_slice(path, Bounds()), 1)
    (tight,), (roomy,) = lifetimes.schedules(20), lifetimes.schedules(30)
    assert lifetimes.least_bytes == 20
    assert [step[1:3] for step in tight][2:] == [(DELETE, 1), (WRITE, 2), (READ, 0)]
    assert (DELETE not in roomy.actions, roomy.peak_bytes) == (True, 30)


def test_mlperfs_trace_fits_the_capacity_that_it_was_made_with(test_data):
    rows = read_slice(test_data / "traces/reference-io-trace.csv", Bounds())
    assert (rows.write_bytes, rows.read_bytes) == (4_028_006_400, 1_907_834_880)
    assert Lifetimes(rows, 1).least_bytes <= 2 << 30


@given(
    steps=st.lists(st.tuples(st.integers(0, 6), st.booleans(), st.integers(0, 9)), min_size=1),
    ranks=st.integers(1, 3),
    spare_bytes=st.integers(0, 20),
)
def test_every_row_is_played_in_order_within_the_capacity(steps, ranks, spare_bytes):
    size_of = {}
    for index, (key, is_write, size) in enumerate(steps):
        size_of[key] = size if is_write else size_of.get(key, size)
        steps[index] = (index, is_write, size_of[key], key)
    lifetimes = Lifetimes(TraceSlice(*map(np.array, zip(*steps, strict=True)), 0, None), ranks)
    schedules = lifetimes.schedules(lifetimes.least_bytes + spare_bytes)

    played = []
    for schedule in schedules:
        held = dict(schedule.made_beforehand)
        peak_bytes = sum(held.values())
        for seconds, action, key, size in schedule:
            assert held.get(key) == (None if action == WRITE else size)
            held[key] = size
            if action == DELETE:
                del held[key]
            else:
                played.append((seconds, action == WRITE, size, key))
            peak_bytes = max(peak_bytes, sum(held.values()))
        assert peak_bytes == schedule.peak_bytes
    assert sorted(played) == steps
    total_bytes = sum(schedule.peak_bytes for schedule in schedules)
    assert lifetimes.least_bytes <= total_bytes <= lifetimes.least_bytes + spare_bytes


def test_a_late_slice_is_exact_and_still_names_its_lines(io_trace):
    rows = [(second, "Write", second, f"k{second}") for second in range(1000)]
    late = Bounds(start_seconds=900, duration_seconds=3)
    assert list(read_slice(io_trace(*rows), late).size_bytes) == [900, 901, 902]
    rows[901] = (901, "Write", "x", "k")
    with pytest.raises(Refused, match="line 903"):
        read_slice(io_trace(*rows), late)


@pytest.mark.parametrize(
    ("first", "step", "stated"),
    [(17 * 10**11, 10**3, None), (17 * 10**17, 10**9, None), (0, 10**6, "us"), (0, 10**9, "ns")],
)
def test_times_in_other_units(tmp_path, first, step, stated):
    rows = "".join(f"{first + n * step},Write,{n},Tier-2,k{n}\n" for n in range(200))
    (path := tmp_path / "io.csv").write_text(
        f"Timestamp,Operation,Object_Size_Bytes,Tier,Key\n{rows}"
    )
    found = read_slice(path, Bounds(149.5, 3, time_unit=stated))
    assert (list(found.size_bytes), found.span_seconds) == ([150, 151, 152], pytest.approx(2))


def test_a_row_in_another_unit_is_refused(io_trace):
    with pytest.raises(Refused, match=r"line 3: .* another unit"):
        read_slice(io_trace((0, "Write", 1, "a"), (17 * 10**11, "Read", 1, "a")), Bounds())
