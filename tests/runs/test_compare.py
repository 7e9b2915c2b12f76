import random
import shutil

import pytest

from storagebench.checks import failures
from storagebench.cluster.inventory import Mount
from storagebench.errors import Refused
from storagebench.runs.stored.compare import compare
from storagebench.runs.stored.gate import check_ratios
from storagebench.runs.stored.history import Selection, StoredRun, select
from storagebench.runs.stored.spread import Stats, differs
from storagebench.units import GIB
from tests.runs.stored import HOST, run_id, store_repeats, store_run, store_sweep

WRITE = "write_bytes_per_second"


@pytest.fixture
def compared(tmp_path):
    return lambda *names: compare([select(name, [tmp_path]) for name in names])


def cells(comparison, key=WRITE, section=0):
    return next(row.cells for row in comparison.sections[section].rows if row.key == key)


def passes(comparison, ratio=0.9, keys=()):
    return not failures(check_ratios(comparison, ratio, keys))


def altered(selection, **fields):
    runs = (StoredRun(result.model_copy(update=fields), None) for result in selection.results)
    return Selection("altered", tuple(runs))


def test_repeats_give_a_median_and_a_spread(tmp_path, compared):
    (cell,) = cells(compared(store_repeats(tmp_path, 1, [1, 8, 2])))
    assert [value / GIB for value in cell.spread.values] == [1, 8, 2]
    assert (cell.spread.median, cell.spread.relative) == (2 * GIB, 1.75)


def test_another_drive_under_the_same_path_is_a_change(tmp_path):
    def on(device, options):
        mount = Mount(
            **dict.fromkeys(Mount.model_fields)
            | {"location": "/mnt/nvme", "device": device, "options": options}
        )
        return altered(run, hosts=[HOST.model_copy(update={"mounts": [mount]})])

    run = select(store_run(tmp_path, run_id(1)).id, [tmp_path])
    (section,) = compare([on("nvme0n1 Old", "rw"), on("nvme0n1 New", "rw,sync")]).sections
    assert {change.name: change.values for change in section.changes} == {
        "device": ["nvme0n1 Old", "nvme0n1 New"],
        "mount options": ["rw", "rw,sync"],
    }


def test_a_partial_run_is_in_no_median_and_fails_the_gate(tmp_path, compared):
    baseline = store_repeats(tmp_path, 1, [1, 1, 1])
    comparison = compared(baseline, store_repeats(tmp_path, 2, [2, 4, None]))
    assert cells(comparison)[1].spread.median == 3 * GIB
    assert comparison.sections[0].columns[1].left_out == [run_id(2, 3)]
    assert f"{run_id(2)} has only 2 of its 3 repeats." in comparison.gaps
    assert not passes(comparison)


@pytest.mark.parametrize("status", ["stopped", "failed", "lost"])
def test_a_fast_partial_run_never_passes_on_either_side(tmp_path, compared, status):
    whole = store_run(tmp_path, run_id(1), 1).id
    partial = store_run(tmp_path, run_id(2), 1, status=status).id
    for comparison in (compared(whole, partial), compared(partial, whole)):
        assert [cell.ratio for cell in cells(comparison)] == [None, None]
        assert not passes(comparison, 0.01)


def test_a_series_that_was_cut_short_or_damaged_fails_the_gate(tmp_path, compared):
    names = [store_repeats(tmp_path, minute, [1, 1, 1]) for minute in (1, 2)]
    assert passes(compared(*names))
    last = tmp_path / run_id(2, 3)
    for file in last.iterdir():
        file.unlink()
    assert not passes(compared(*names))
    last.rmdir()
    assert not passes(compared(*names))
    shutil.rmtree(tmp_path / run_id(2, 2))
    assert not passes(compared(names[0], "latest"))
    assert passes(compared(names[0], run_id(2, 1)))


@pytest.mark.parametrize(
    ("rates", "judgement", "gate"),
    [
        ([3.9, 4, 4.1], "better", True),
        ([0.95, 1, 1.05], "worse", False),
        ([1.7, 2.1, 2.4], "within noise", True),
    ],
)
def test_differences_are_put_in_words(tmp_path, compared, rates, judgement, gate):
    baseline = store_repeats(tmp_path, 1, [1.9, 2, 2.1])
    comparison = compared(baseline, store_repeats(tmp_path, 2, rates))
    assert cells(comparison)[1].ratio == pytest.approx(rates[1] / 2)
    assert cells(comparison)[1].judgement == judgement
    # A shorter time is the better one.
    latency = cells(comparison, "read_p50_seconds")[1]
    assert (latency.ratio, latency.judgement) == (pytest.approx(rates[1] / 2, 0.03), judgement)
    assert passes(comparison) is gate


def test_two_single_runs_claim_no_spread_and_show_what_changed(tmp_path, compared):
    store_run(tmp_path, run_id(1), 2)
    store_run(tmp_path, run_id(2), 1.8, io_threads=8, version="2.0.0")
    comparison = compared("previous", "latest")
    (section,) = comparison.sections
    assert {change.name: change.values for change in section.changes} == {
        "io-threads": ["4", "8"],
        "num-buffers": ["6", "10"],
        "version": ["1.0.0", "2.0.0"],
    }
    assert "version differs" in section.notes[0]
    assert cells(comparison)[1].judgement == "one run each"
    assert passes(comparison, 0.89)
    assert not passes(comparison, 0.91)


def test_two_sweeps_are_compared_value_by_value(tmp_path, compared):
    first = store_sweep(tmp_path, 1, {1: [1], 4: [4]})
    comparison = compared(first, store_sweep(tmp_path, 2, {1: [1], 4: [2]}))
    assert [cells(comparison, section=n)[1].ratio for n in (0, 1)] == [1, 0.5]
    assert not passes(comparison)
    assert not passes(compared(first, store_sweep(tmp_path, 3, {1: [1], 8: [9]})))


def test_the_gate_passes_only_what_it_compared(tmp_path):
    run = select(store_run(tmp_path, run_id(1)).id, [tmp_path])
    without_reads = altered(run, phases=run.results[0].phases[:1])
    assert not passes(compare([run, without_reads]))
    assert passes(compare([run, without_reads]), keys=[WRITE])
    assert not passes(compare([altered(run, phases=[])] * 2))
    with pytest.raises(Refused, match="Did you mean read_p99_seconds"):
        check_ratios(compare([run, run]), 0.9, ["read_p99"])
    for ratio in (0, -1, float("nan")):
        with pytest.raises(Refused, match="cannot be"):
            check_ratios(compare([run, run]), ratio)
    with pytest.raises(Refused, match="nothing in common"):
        compare([run, altered(run, workload="objects")])


@pytest.mark.parametrize("counts", [(2, 2), (3, 3), (5, 5), (1, 4), (10, 3)])
def test_noise_is_seldom_called_a_difference_and_a_halving_usually_is(counts):
    draw = random.Random(1)

    def share_called(mean):
        def sample(count, mean):
            return Stats.of([draw.gauss(mean, 5) for _ in range(count)])

        trials = [differs(sample(counts[0], 100), sample(counts[1], mean)) for _ in range(400)]
        return sum(trials) / len(trials)

    assert share_called(100) < 0.08
    assert share_called(50) > 0.4
