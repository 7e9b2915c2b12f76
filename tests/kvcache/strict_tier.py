"""A tier on the threads engine that checks every rule of an operation's dependencies."""

import threading
import time
from collections import Counter

from storagebench.engine.base import EngineSetup
from storagebench.engine.threads import ThreadEngine
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.measure.verifier import Verifier

CONTENT = Payload("strict").content(0, "")


class StrictTier:
    """Both the backend and its store. Each access takes `seconds`, and waits while not `open`."""

    def __init__(self, capacity_bytes=10**9, threads=4, seconds=0.00005):
        self.capacity_bytes, self.seconds = capacity_bytes, seconds
        self.open, self.lock = threading.Event(), threading.Lock()
        self.open.set()
        self.sizes, self.complete, self.reading = {}, set(), Counter()
        self.started, self.most_writing, self.most_bytes = [], 0, 0
        buffers, meters = [memoryview(bytearray(1 << 20)) for _ in range(threads)], Meters()
        setup = EngineSetup(threads, 1 << 20, buffers, meters)
        self.engines = [ThreadEngine(self, Verifier("off", meters, str), setup)]

    def start(self, operation, shard):
        return 0, f"{operation.key}/{shard}", CONTENT, False

    def count(self, done, drive, totals):
        return [each.latency_ns for each in done]

    def open_writer(self, key, size_bytes):
        with self.lock:
            assert key not in self.sizes
            self.sizes[key] = size_bytes
            self.most_bytes = max(self.most_bytes, sum(self.sizes.values()))
            assert self.most_bytes <= self.capacity_bytes
            self.most_writing = max(self.most_writing, len(self.sizes) - len(self.complete))
        self._access(key)
        return _Object(lambda: self.complete.add(key))

    def open_reader(self, key, size_bytes):
        with self.lock:
            assert key in self.complete and self.sizes[key] == size_bytes
            self.reading[key] += 1
        self._access(key)
        with self.lock:
            self.reading[key] -= 1
        return _Object(None)

    def evict(self, key):
        return None

    def delete(self, key):
        self._access(key)
        with self.lock:
            assert not self.reading[key]
            self.complete.remove(key)
            del self.sizes[key]

    def close(self):
        self.engines[0].close()

    def _access(self, key):
        self.started.append(key.partition("/")[0])
        assert self.open.wait(60)
        time.sleep(self.seconds)


class _Object:
    def __init__(self, commit):
        self.commit = commit

    def read(self, offset, length, buffer):
        return buffer[:length]

    def write(self, *_):
        pass

    close = abort = write
