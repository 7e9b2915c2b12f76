import os

from storagebench.measure import page_cache


def write_cached(path):
    with open(path, "wb") as file:
        file.write(os.urandom(1 << 20))
        file.flush()
        os.fsync(file.fileno())


def test_flushing_leaves_a_file_cached_and_evicting_does_not(disk_path):
    path = disk_path / "file"
    write_cached(path)
    with open(path, "rb") as file:
        assert page_cache.cached_share(file.fileno(), 1 << 20) > 0.9
    assert page_cache.evict(str(path)) == 0


def test_a_file_in_memory_cannot_be_evicted_and_is_not_reported_so(memory_path):
    write_cached(memory_path / "file")
    assert page_cache.evict(str(memory_path / "file")) == 1
