"""The minio store, request by request, behind a server that misbehaves."""

import itertools
import logging
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from storagebench.errors import Refused, RunFailed
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.storage.backends import open_store, plan_io
from storagebench.storage.buffers import BufferPool
from storagebench.storage.data_wait import DataWait
from storagebench.storage.location import Location
from storagebench.storage.mover import Mover
from storagebench.storage.s3 import bucket as bucket_module
from storagebench.storage.s3 import connection
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import NOTE_LIMIT_BYTES, StoreContext
from storagebench.units import KIB, MIB
from tests.s3_proxy import pass_on, refuse, s3_error

KEY = "storagebench-run/object"
CONTENT = Payload("requests").content(0, KEY)
TWO_PARTS = 5 * MIB + 1


@pytest.fixture
def meters():
    return Meters()


@pytest.fixture
def findings():
    return []


@pytest.fixture
def new_mover(bucket, proxy, meters, findings, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.0001)

    def make(largest_bytes=TWO_PARTS, **values):
        defaults = {"endpoint": proxy.endpoint, "part_size": min(largest_bytes, 5 * MIB)}
        settings = StoreSettings.model_validate(defaults | {"io_threads": 2} | values)
        location = Location.parse(bucket.location)
        shape = plan_io(settings, location, largest_bytes)
        context = StoreContext(shape, meters, report=findings.append, stall_seconds=60)
        pool, wait = BufferPool(shape.buffers, shape.chunk_bytes), DataWait(shape.threads, meters)
        store = open_store(location, settings, context)
        mover = Mover(store, shape, pool, wait, meters, "full", threading.Event())
        return stack.enter_context(closing(mover))

    with ExitStack() as stack:
        yield make


@pytest.fixture
def mover(new_mover):
    return new_mover()


def in_turn(*rules):
    """These rules, a request each; after them, requests pass."""
    remaining = itertools.chain(rules, itertools.repeat(pass_on))
    return lambda request, forward: next(remaining)(request, forward)


def hang_up(request, forward):
    return None


def cut_short(request, forward):
    return replace(forward(), cut_short=True)


def test_retries_are_counted_and_their_bytes_are_not(mover, proxy, meters):
    proxy.on(lambda request: request.is_part, in_turn(refuse(503, "SlowDown"), hang_up))
    mover.write(KEY, TWO_PARTS, CONTENT)
    proxy.rule = in_turn(cut_short, refuse(500, "InternalError"))
    mover.read(KEY, TWO_PARTS, CONTENT)
    totals = meters.drain()
    assert totals["storage.retries"] == totals[f"retries@{proxy.endpoint}"] == 4
    assert totals[f"requests@{proxy.endpoint}"] == len(proxy.requests)
    assert totals["storage.write.bytes"] == totals["verified_bytes"] == TWO_PARTS
    assert totals["storage.errors"] == 0


def test_retries_end_with_the_first_real_error(mover, proxy, meters, bucket):
    proxy.rule = in_turn(refuse(503, "SlowDown"), *[hang_up] * 20)
    with pytest.raises(RunFailed, match=r"SlowDown.*in 10 tries.*throttles"):
        mover.write(KEY, 10, CONTENT)
    totals = meters.drain()
    assert (totals["storage.errors"], totals["storage.write.bytes"]) == (1, 0)


def test_a_failing_abort_does_not_hide_the_cause(mover, proxy):
    def rule(request, forward):
        return (
            s3_error(507, "XMinioStorageFull") if request.is_part else s3_error(403, "AccessDenied")
        )

    proxy.on(lambda request: request.method != "POST", rule)
    with pytest.raises(RunFailed, match=r"XMinioStorageFull.*Free some space"):
        mover.write(KEY, TWO_PARTS, CONTENT)


def test_an_error_inside_a_200_is_no_acknowledgement(mover, proxy, bucket):
    proxy.on(lambda request: request.completes, refuse(200, "InternalError"))
    with pytest.raises(RunFailed, match="could not join the parts"):
        mover.write(KEY, TWO_PARTS, CONTENT)
    assert bucket.keys() == bucket.uploads() == []


def test_an_upload_whose_acknowledgement_was_lost_is_found_whole(mover, proxy, meters):
    proxy.on(lambda request: request.completes, in_turn(cut_short))
    mover.write(KEY, TWO_PARTS, CONTENT)
    mover.read(KEY, TWO_PARTS, CONTENT)
    assert meters.drain()["storage.retries"] == 1


def test_an_older_object_is_not_taken_for_a_lost_upload(mover, proxy):
    mover.write(KEY, 10, CONTENT)
    proxy.on(lambda request: request.completes, in_turn(hang_up, refuse(404, "NoSuchUpload")))
    with pytest.raises(RunFailed, match="NoSuchUpload"):
        mover.write(KEY, TWO_PARTS, CONTENT)


def test_a_server_that_ignores_ranges_is_caught(mover, proxy):
    mover.write(KEY, 1000, CONTENT)
    proxy.rule = lambda request, forward: replace(
        forward(), status=200, headers={}, body=bytes(1000)
    )
    with pytest.raises(
        RunFailed, match=r"another range, 1,000 bytes at offset 0.* 10 at offset 10"
    ):
        mover.read_ranges(KEY, 1000, [(10, 10)], lambda offset, data: None)


def test_an_answer_that_is_cut_short_gives_both_lengths(mover, proxy):
    mover.write(KEY, 1000, CONTENT)
    proxy.rule = cut_short
    with pytest.raises(RunFailed, match="sent 500 bytes of a range of 1,000 at offset 0"):
        mover.read(KEY, 1000, CONTENT)


def test_minio_over_tls_hashes_parts_but_does_not_sign_them(new_mover, tls_bucket, bucket):
    settings = {"endpoint": tls_bucket.endpoint, "ca_bundle": str(tls_bucket.server.certificate)}
    described = new_mover(sign_payload=True, **settings).store.describe()
    assert (described["payload_signed"], described["payload_hashed"]) == (False, True)
    assert new_mover(sign_payload=True).store.describe()["payload_signed"]


@pytest.mark.parametrize("sign_payload", [False, True])
def test_parts_are_hashed_only_when_asked(new_mover, proxy, sign_payload):
    new_mover(sign_payload=sign_payload).write(KEY, 100, CONTENT)
    (request,) = proxy.requests
    assert (request.headers["x-amz-content-sha256"] != "UNSIGNED-PAYLOAD") == sign_payload


def test_every_thread_keeps_a_connection(new_mover, proxy, caplog):
    threads = 16
    mover = new_mover(4 * KIB, io_threads=threads)
    mover.write(KEY, 4 * KIB, CONTENT)
    together = threading.Barrier(threads, timeout=60)
    proxy.rule = lambda request, forward: (together.wait(), forward())[1]
    with caplog.at_level(logging.WARNING, "urllib3"):
        mover.read_ranges(
            KEY, 4 * KIB, [(0, 1)] * 2 * threads, lambda *piece: None, readers=threads
        )
    assert len({request.client_port for request in proxy.requests}) == threads
    assert caplog.records == []


def test_a_failed_listing_is_not_an_empty_one(mover, proxy, bucket, monkeypatch):
    monkeypatch.setattr(bucket_module, "PAGE_KEYS", 2)
    keys = [f"run/{number}" for number in range(5)]
    for key in keys:
        mover.store.write_note(key, b"x")
    assert list(mover.store.list_keys("run/")) == keys
    proxy.on(lambda request: "continuation-token" in request.path, refuse(503, "SlowDown"))
    with pytest.raises(RunFailed, match="Cannot list"):
        list(mover.store.list_keys("run/"))


def test_only_our_uploads_are_aborted(mover, bucket):
    theirs = ["data/run-2/upload", "run/upload"]
    for name in (*theirs, "data/run/a b+c", "data/run/d/e"):
        bucket.start_upload(name)
    mover.store.prune("run/")
    assert bucket.uploads() == theirs


def test_uploads_that_cannot_be_listed_are_a_warning(mover, proxy, findings):
    proxy.rule = refuse(403, "AccessDenied")
    mover.store.prune("run/")
    assert [finding.rule for finding in findings] == ["leftovers"]


def test_clean_up_goes_around_a_dead_endpoint(new_mover, proxy, bucket):
    store = new_mover(endpoint=[proxy.endpoint, bucket.endpoint]).store
    store.write_note("run/note", b"x")
    bucket.start_upload("data/run/upload")
    proxy.rule = hang_up
    store.delete("run/note")
    store.prune("run/")
    assert bucket.keys() == bucket.uploads() == []


def test_a_note_past_the_limit_is_refused(mover, bucket):
    bucket.put("data/note", bytes(NOTE_LIMIT_BYTES + 1))
    with pytest.raises(Refused, match="larger than the limit"):
        mover.store.read_note("note")


def test_s3dlio_may_refuse_a_buffer_that_it_has_just_given_back(bucket, new_mover, monkeypatch):
    mover = new_mover(storage_library="s3dlio", endpoint=bucket.endpoint)
    s3dlio = mover.store.transports[0].s3dlio
    real_writer, writes = s3dlio.MultipartUploadWriter, itertools.count()

    class Hesitant:
        def __init__(self, *place, **options):
            self._writer = real_writer(*place, **options)
            self.close, self.abort = self._writer.close, self._writer.abort

        def write(self, view):
            if next(writes) == 1:
                raise BufferError("buffer reused while still borrowed")
            self._writer.write(view)

    monkeypatch.setattr(s3dlio, "MultipartUploadWriter", Hesitant)
    mover.write(KEY, TWO_PARTS, CONTENT)
    assert mover.store.size(KEY) == TWO_PARTS
