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
    assert page_cache.Evictor().evict(str(path)) == 0


def test_a_file_in_memory_cannot_be_evicted_and_is_not_reported_so(memory_path):
    write_cached(memory_path / "file")
    assert page_cache.Evictor().evict(str(memory_path / "file")) == 1


def test_direct_io_that_stays_clean_is_sampled_until_a_file_is_found_cached(disk_path):
    path, evictor = disk_path / "file", page_cache.Evictor()
    with path.open("wb") as file:
        file.write(bytes(1 << 16))
        file.flush()
        os.fsync(file.fileno())

    def probe(times):
        return [None if evictor.may_skip() else evictor.evict(str(path)) for _ in range(times)]

    assert probe(page_cache.CLEAN_PROBES_TO_TRUST).count(None) == 0
    assert 0 < probe(2000).count(0) < 500
    path.read_bytes()
    while probe(1) == [None]:
        pass
    assert probe(page_cache.CLEAN_PROBES_TO_TRUST).count(None) == 0
