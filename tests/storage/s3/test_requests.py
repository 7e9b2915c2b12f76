"""The minio store, request by request, behind a server that misbehaves."""

import itertools
import logging
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from storagebench.errors import Refused, RunFailed
from storagebench.storage.s3 import bucket as bucket_module
from storagebench.storage.s3 import connection
from storagebench.storage.store import MAX_METADATA_BYTES
from storagebench.units import KIB, MIB
from tests.engine.rig import Rig, ranges_of
from tests.s3_proxy import pass_on, refuse, s3_error

KEY = "storagebench-run/object"
TWO_PARTS = 5 * MIB + 1


@pytest.fixture
def new_rig(bucket, proxy, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.0001)

    def make(largest_bytes=TWO_PARTS, **values):
        defaults = {"endpoint": proxy.endpoint, "part_size": min(largest_bytes, 5 * MIB)}
        values = defaults | {"io_threads": 2} | values
        return stack.enter_context(
            closing(Rig(bucket.location, "threads", largest_bytes, **values))
        )

    with ExitStack() as stack:
        yield make


@pytest.fixture
def rig(new_rig):
    return new_rig()


def in_turn(*rules):
    """These rules, a request each; after them, requests pass."""
    remaining = itertools.chain(rules, itertools.repeat(pass_on))
    return lambda request, forward: next(remaining)(request, forward)


def hang_up(request, forward):
    return None


def cut_short(request, forward):
    return replace(forward(), cut_short=True)


def test_retries_are_counted_and_their_bytes_are_not(rig, proxy):
    proxy.on(lambda request: request.is_part, in_turn(refuse(503, "SlowDown"), hang_up))
    rig.write(KEY, TWO_PARTS)
    proxy.rule = in_turn(cut_short, refuse(500, "InternalError"))
    rig.read(KEY, TWO_PARTS)
    totals = rig.meters.drain()
    assert totals["storage.retries"] == totals[f"retries@{proxy.endpoint}"] == 4
    assert totals[f"requests@{proxy.endpoint}"] == len(proxy.requests)
    assert totals["storage.write.bytes"] == totals["verified_bytes"] == TWO_PARTS
    assert totals["storage.errors"] == 0


def test_retries_end_with_the_first_real_error(rig, proxy, bucket):
    proxy.rule = in_turn(refuse(503, "SlowDown"), *[hang_up] * 20)
    with pytest.raises(RunFailed, match=r"SlowDown.*in 10 tries.*throttles"):
        rig.write(KEY, 10)
    totals = rig.meters.drain()
    assert (totals["storage.errors"], totals["storage.write.bytes"]) == (1, 0)


def test_a_failing_abort_does_not_hide_the_cause(rig, proxy):
    def rule(request, forward):
        return (
            s3_error(507, "XMinioStorageFull") if request.is_part else s3_error(403, "AccessDenied")
        )

    proxy.on(lambda request: request.method != "POST", rule)
    with pytest.raises(RunFailed, match=r"XMinioStorageFull.*Free some space"):
        rig.write(KEY, TWO_PARTS)


def test_an_error_inside_a_200_is_no_acknowledgement(rig, proxy, bucket):
    proxy.on(lambda request: request.completes, refuse(200, "InternalError"))
    with pytest.raises(RunFailed, match="could not join the parts"):
        rig.write(KEY, TWO_PARTS)
    assert bucket.keys() == bucket.uploads() == []


def test_an_upload_whose_acknowledgement_was_lost_is_found_whole(rig, proxy):
    proxy.on(lambda request: request.completes, in_turn(cut_short))
    rig.write(KEY, TWO_PARTS)
    rig.read(KEY, TWO_PARTS)
    assert rig.meters.drain()["storage.retries"] == 1


def test_an_older_object_is_not_taken_for_a_lost_upload(rig, proxy):
    rig.write(KEY, 10)
    proxy.on(lambda request: request.completes, in_turn(hang_up, refuse(404, "NoSuchUpload")))
    with pytest.raises(RunFailed, match="NoSuchUpload"):
        rig.write(KEY, TWO_PARTS)


def test_a_server_that_ignores_ranges_is_caught(rig, proxy):
    rig.write(KEY, 1000)
    proxy.rule = lambda request, forward: replace(
        forward(), status=200, headers={}, body=bytes(1000)
    )
    with pytest.raises(
        RunFailed, match=r"another range, 1,000 bytes at offset 0.* 10 at offset 10"
    ):
        rig.read(KEY, 1000, ranges=ranges_of((10, 10)))


def test_an_answer_that_is_cut_short_gives_both_lengths(rig, proxy):
    rig.write(KEY, 1000)
    proxy.rule = cut_short
    with pytest.raises(RunFailed, match="sent 500 bytes of a range of 1,000 at offset 0"):
        rig.read(KEY, 1000)


def test_minio_over_tls_hashes_parts_but_does_not_sign_them(new_rig, tls_bucket, bucket):
    settings = {"endpoint": tls_bucket.endpoint, "ca_bundle": str(tls_bucket.server.certificate)}
    described = new_rig(sign_payload=True, **settings).store.describe()
    assert (described["payload_signed"], described["payload_hashed"]) == (False, True)
    assert new_rig(sign_payload=True).store.describe()["payload_signed"]


@pytest.mark.parametrize("sign_payload", [False, True])
def test_parts_are_hashed_only_when_asked(new_rig, proxy, sign_payload):
    new_rig(sign_payload=sign_payload).write(KEY, 100)
    (request,) = proxy.requests
    assert (request.headers["x-amz-content-sha256"] != "UNSIGNED-PAYLOAD") == sign_payload


def test_every_thread_keeps_a_connection(new_rig, proxy, caplog):
    threads = 16
    rig = new_rig(4 * KIB, io_threads=threads)
    rig.write(KEY, 4 * KIB)
    together = threading.Barrier(threads, timeout=60)
    proxy.rule = lambda request, forward: (together.wait(), forward())[1]
    with caplog.at_level(logging.WARNING, "urllib3"):
        rig.read(KEY, 4 * KIB, ranges=ranges_of(*[(0, 1)] * 2 * threads))
    assert len({request.client_port for request in proxy.requests}) == threads
    assert caplog.records == []


def test_a_failed_listing_is_not_an_empty_one(rig, proxy, bucket, monkeypatch):
    monkeypatch.setattr(bucket_module, "PAGE_KEYS", 2)
    keys = [f"run/{number}" for number in range(5)]
    for key in keys:
        rig.store.put_metadata(key, b"x")
    assert list(rig.store.list_keys("run/")) == keys
    proxy.on(lambda request: "continuation-token" in request.path, refuse(503, "SlowDown"))
    with pytest.raises(RunFailed, match="Cannot list"):
        list(rig.store.list_keys("run/"))


def test_only_our_uploads_are_aborted(rig, bucket):
    theirs = ["data/run-2/upload", "run/upload"]
    for name in (*theirs, "data/run/a b+c", "data/run/d/e"):
        bucket.start_upload(name)
    rig.store.prune("run/")
    assert bucket.uploads() == theirs


def test_uploads_that_cannot_be_listed_are_a_warning(rig, proxy):
    proxy.rule = refuse(403, "AccessDenied")
    rig.store.prune("run/")
    assert [finding.rule for finding in rig.findings] == ["leftovers"]


def test_clean_up_goes_around_a_dead_endpoint(new_rig, proxy, bucket):
    store = new_rig(endpoint=[proxy.endpoint, bucket.endpoint]).store
    store.put_metadata("run/note", b"x")
    bucket.start_upload("data/run/upload")
    proxy.rule = hang_up
    store.delete("run/note")
    store.prune("run/")
    assert bucket.keys() == bucket.uploads() == []


def test_a_note_past_the_limit_is_refused(rig, bucket):
    bucket.put("data/note", bytes(MAX_METADATA_BYTES + 1))
    with pytest.raises(Refused, match="larger than the limit"):
        rig.store.get_metadata("note")


def test_s3dlio_may_refuse_a_buffer_that_it_has_just_given_back(bucket, new_rig, monkeypatch):
    rig = new_rig(storage_library="s3dlio", endpoint=bucket.endpoint)
    s3dlio = rig.store.transports[0].s3dlio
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
    rig.write(KEY, TWO_PARTS)
    assert rig.store.size(KEY) == TWO_PARTS


def test_s3dlio_refuses_what_its_first_client_would_ignore(bucket, new_rig, proxy):
    first = {"storage_library": "s3dlio", "endpoint": bucket.endpoint}
    new_rig(**first)
    new_rig(**first, io_threads=3)
    with pytest.raises(Refused, match="cannot change --endpoint"):
        new_rig(**first | {"endpoint": proxy.endpoint})
    with pytest.raises(Refused, match="cannot change --sign-payload"):
        new_rig(**first, sign_payload=True)
