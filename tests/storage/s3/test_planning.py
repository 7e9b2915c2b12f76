"""Locations, endpoints and part sizes, all settled without a server."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.errors import BadSetting, Refused
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.storage.s3 import part_size
from storagebench.storage.s3.endpoints import parse_endpoint
from storagebench.storage.settings import ObjectStoreSettings, StoreSettings
from storagebench.units import GIB, KIB, MIB, TIB
from tests.s3_server import LIBRARIES

TWO = ["http://a", "http://b"]


def plan(object_bytes, place="s3://bucket", **settings):
    values = {name.replace("_", "-"): value for name, value in settings.items()}
    return plan_io(StoreSettings.parse(values), Location.parse(place), object_bytes)


@pytest.mark.parametrize("text", ["s3://bucket/a/b", "S3://bucket/a/b/", "s3://bucket//a//b "])
def test_every_spelling_of_a_location_gives_the_same_keys(text):
    location = Location.parse(text)
    assert (location.bucket, location.object_name("k")) == ("bucket", "a/b/k")
    assert Location.parse(str(location)) == location


def test_a_bucket_alone_adds_no_slash():
    assert Location.parse("s3://bucket/").object_name("k") == "k"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("s3://", "bucket's name"),
        ("s3://my bucket", "bucket's name"),
        ("s3://host:9000/bucket", "--endpoint"),
        ("s3://me:hunter2@bucket", "keys in the environment"),
        ("https://host/bucket", "--endpoint"),
        ("s3://bucket/a/../b", "cannot hold"),
        ("s3://bucket/a*", "cannot hold"),
        ("s3://bucket/" + "é" * 400, "at most"),
        ("az://account", "container"),
    ],
)
def test_a_bad_location_is_named(text, words):
    with pytest.raises(ValueError, match=words) as raised:
        Location.parse(text)
    assert "hunter2" not in str(raised.value)


def test_endpoints_as_people_type_them():
    typed = ["HTTP://Host:9000/", "https://b:443, http://[::1]:81 http://host:9000"]
    parsed = StoreSettings.parse({"endpoint": typed}).endpoint
    assert parsed == ("http://host:9000", "https://b", "http://[::1]:81")


@pytest.mark.parametrize(
    "text",
    [
        "http://me:hunter2@host",
        "host:9000",
        "http://host/hunter2",
        "http://h?k=hunter2",
        "",
        "http://h:x",
    ],
)
def test_a_bad_endpoint_is_refused_without_being_repeated(text):
    with pytest.raises(BadSetting, match="endpoint") as raised:
        StoreSettings.parse({"endpoint": text})
    assert "hunter2" not in str(raised.value)


@given(st.sampled_from(["http://", "https://", ""]), st.text("ab1.:[]/-_ %\\\né", max_size=12))
def test_an_accepted_endpoint_is_in_its_final_form(scheme, rest):
    try:
        endpoint = parse_endpoint(scheme + rest)
    except ValueError:
        return
    assert parse_endpoint(endpoint) == endpoint


@given(st.integers(0, 48 * TIB) | st.integers(0, 40 * MIB))
def test_the_default_part_fits_the_limits_of_s3(object_bytes):
    part_bytes = plan(object_bytes).chunk_bytes
    assert object_bytes <= 10_000 * part_bytes
    assert min(5 * MIB, object_bytes) <= part_bytes <= 5 * GIB


def test_a_given_part_size_is_kept_exactly():
    assert plan(8 * 10**10, part_size="8MB").chunk_bytes == 8_000_000
    assert plan(KIB, chunk_size="64KiB").chunk_bytes == 64 * KIB


@pytest.mark.parametrize(
    ("object_bytes", "settings", "words"),
    [
        (100 * GIB, {"part_size": "8MiB"}, "12,800 parts.*--part-size 11MiB"),
        (GIB, {"part_size": "1MiB"}, "at least 5 MiB"),
        (GIB, {"chunk_size": "1MiB"}, "--chunk-size 5MiB"),
        (GIB, {"part_size": "6GiB"}, "at most 5 GiB"),
        (GIB, {"part_size": "8MiB", "chunk_size": "16MiB"}, "cannot differ"),
        (60 * TIB, {}, "more than S3 can hold"),
        (1, {"io_mode": "direct"}, "no effect on s3://"),
        (1, {"endpoint_spread": "rank"}, "several --endpoint"),
        (1, {"storage_library": "s3torchconnector", "sign_payload": True}, "no effect"),
        (
            1,
            {"storage_library": "s3dlio", "endpoint": TWO, "endpoint_spread": "round-robin"},
            "one endpoint in each process",
        ),
        (1, {"place": "az://account/container", "storage_library": "minio"}, "cannot reach az://"),
        (1, {"endpoint": "https://s3express-usw2-az1.us-west-2.amazonaws.com"}, "S3 Express"),
        (1, {"endpoint": "https://bkt.s3.eu-west-1.amazonaws.com"}, "begins with a bucket"),
        (1, {"endpoint": "http://s3-website-us-east-1.amazonaws.com"}, "no plain S3"),
        (1, {"endpoint": "https://s3-outposts.us-east-1.amazonaws.com"}, "no plain S3"),
        (1, {"endpoint": "https://s3.eu-west-1.amazonaws.com", "region": "x"}, "in eu-west-1"),
        (
            1,
            {"endpoint": [f"https://s3.eu-west-{n}.amazonaws.com" for n in (1, 2)]},
            "eu-west-1 and eu-west-2",
        ),
        (1, {"place": "az://account/container", "region": "x"}, "no effect on az://"),
    ],
)
def test_what_cannot_work_is_refused_while_planning(object_bytes, settings, words):
    with pytest.raises(BadSetting, match=words):
        plan(object_bytes, **settings)


def test_no_object_store_setting_is_accepted_for_a_folder():
    values = {
        "storage-library": "minio",
        "endpoint": "http://a",
        "endpoint-spread": "rank",
        "part-size": "8MiB",
        "aws-profile": "p",
        "region": "r",
        "ca-bundle": "ca.pem",
        "addressing-style": "path",
        "sign-payload": True,
        "skip-preflight": True,
    }
    assert values.keys() == ObjectStoreSettings.fields().keys()
    for flag, value in values.items():
        with pytest.raises(BadSetting, match=f"--{flag} has no effect"):
            plan(1, "/folder", **{flag: value})


@pytest.mark.parametrize("library", LIBRARIES)
def test_planned_memory_is_flat_in_object_size(library):
    small, large = (plan(size, storage_library=library) for size in (GIB, 100 * GIB))
    assert small.memory_bytes == large.memory_bytes < GIB
    assert large.forced_copies == (library == "s3torchconnector")


def test_azure_plans_for_whole_objects_in_memory():
    assert plan(4 * GIB, "az://account/container", io_threads=2).memory_bytes > 8 * GIB


def test_gcs_is_refused_in_favour_of_its_s3_endpoint():
    with pytest.raises(Refused, match=r"s3://bucket/a with --endpoint https://storage\.googleapis"):
        plan(1, "gs://bucket/a")


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(part_size, "find_spec", lambda name: None)
    with pytest.raises(Refused, match=r"pip install '.\[s3dlio\]'"):
        plan(1, "az://account/container")


def test_a_malformed_region_is_refused_before_any_request():
    with pytest.raises(Refused, match="not the name of a region"):
        plan(1, region="a b")
