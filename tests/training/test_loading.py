"""The reads of each batch, their order, and the verdict of a search, without any I/O."""

from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from storagebench.engine.base import Completion
from storagebench.workloads.training import accelerator, loader, report
from storagebench.workloads.training.dataset import DataFile
from storagebench.workloads.training.details import TrainingDetails, Trial
from storagebench.workloads.training.order import epoch_order


def test_a_batch_goes_whole_to_one_reader():
    loading = loader.Loading("whole files", 3, 2, 1, 2)
    batches = loader._whole_files(loading, lambda at: DataFile(str(at), 10, None), 10)
    assert [[(op.key, op.lane) for op in ops] for ops in batches] == [
        [(str(3 * batch + at), batch % 2) for at in range(3)] for batch in range(3)
    ]


def test_tfrecord_files_are_read_side_by_side_in_order_and_in_whole_chunks():
    loading, reached = loader.Loading("interleaved", 4, 2, 10, 2), {}
    batches = loader._interleaved(loading, lambda at: DataFile(str(at), 1000, None), 3, 256)
    for number, ops in enumerate(islice(batches, 7)):
        for op in ops:
            ((offset, length),) = op.ranges.each()
            assert (offset, offset % 256) == (reached.get(op.key, 0), 0)
            reached[op.key] = offset + length
        assert number or reached == {"0": 256, "1": 256}
    assert reached == {"0": 1000, "1": 1000, "2": 1000}


class HeldEngine:
    """Completes every read at once, except those of the keys in `held`."""

    setup = SimpleNamespace(chunk_bytes=256)

    def __init__(self, held=()):
        self.held, self.asked, self._open = set(held), [], []

    def submit(self, ops):
        self.asked += ops
        self._open += ops

    def reap(self, timeout_seconds):
        done = [op for op in self._open if op.key not in self.held]
        self._open = [op for op in self._open if op.key in self.held]
        return [Completion(op, 0, 0, 0, 0, None) for op in done]


def batches_ready(loading, engine, numbers, steps):
    def file_at(position):
        return DataFile(str(numbers[position]), 1000, None)

    opened = loader.open_loader(loading, engine, file_at, np.array(numbers), None)
    opened.ask_for(steps)
    opened.poll(0)
    return opened.batches_ready


@pytest.mark.parametrize(("pattern", "ready"), [("whole files", 1), ("streamed", 3)])
def test_a_slow_file_holds_up_the_batches_behind_it_but_a_slow_object_does_not(pattern, ready):
    loading = loader.Loading(pattern, 2, 4, 1, 4)
    assert batches_ready(loading, HeldEngine(held={"3"}), range(8), 4) == ready


@pytest.mark.parametrize("pattern", ["interleaved", "streamed"])
def test_two_accelerators_read_every_file_once_and_reach_the_last_step(pattern):
    # Neither the readers nor the batches divide an accelerator's four files of five samples.
    loading, engine = loader.Loading(pattern, 3, 3, 5, 2), HeldEngine()
    for rank in (0, 1):
        numbers = epoch_order(8, 2, rank, 1, 123)[: loading.files_for(6)].tolist()
        assert batches_ready(loading, engine, numbers, 6) == 6
    assert sorted(op.key for op in engine.asked if not op.is_evicted) == list("01234567")


@pytest.mark.parametrize(
    ("allowed", "quota", "share"), [(range(4), None, 0.25), ({0}, None, 0.9), (range(4), 0.5, 0.8)]
)
def test_the_clients_load_is_that_of_the_cores_and_the_quota_that_it_has(
    monkeypatch, allowed, quota, share
):
    clocks = SimpleNamespace(
        monotonic=iter([0, 10]).__next__,
        thread_time=iter([0, 1]).__next__,
        process_time=iter([0, 2]).__next__,
    )
    monkeypatch.setattr(accelerator, "time", clocks)
    monkeypatch.setattr(accelerator.psutil, "cpu_percent", lambda percpu: [90, 10, 0, 0])
    monkeypatch.setattr(accelerator, "allowed_cpu_numbers", lambda: allowed)
    monkeypatch.setattr(accelerator, "cpu_quota", lambda: quota)
    assert accelerator.CpuUse(True, ranks_on_host=2).share() == pytest.approx(share)


@pytest.mark.parametrize(("failed", "words"), [(9, "fed at most 8 "), (16, "fed 8 ")])
def test_a_count_is_called_the_most_only_if_one_more_failed(failed, words):
    details = TrainingDetails.model_construct(
        accelerators=8,
        au_percent=95,
        au_floor_percent=90,
        samples_per_second=1,
        limit="storage",
        trials=[Trial.model_construct(accelerators=failed, passed=False)],
    )
    assert words in report.answer(SimpleNamespace(spec={"computation-time": 1}), details)
