from tests.product import run_workload
from tests.runs.rank_faults import inject, noting_what_a_collection_would_visit


def test_a_collection_in_a_timed_step_skips_what_set_up_made(tmp_path, monkeypatch):
    inject(monkeypatch, noting_what_a_collection_would_visit, tmp_path / "note")
    run_workload("objects", tmp_path, target="null://", num_objects=1, object_size="4KiB")
    visited, skipped = map(int, (tmp_path / "note").read_text().split())
    assert visited < skipped / 10
