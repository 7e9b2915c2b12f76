"""Each thing that can be wrong is named before a run, and the bucket is left as it was."""

import json
import os

import pytest

from storagebench.errors import Refused
from storagebench.storage.backends import preflight
from storagebench.storage.location import Location
from storagebench.storage.s3 import preflight as preflight_module
from storagebench.storage.settings import StoreSettings
from tests.product import command
from tests.s3_proxy import Answer, refuse
from tests.s3_server import ACCESS_KEY, SECRET_KEY


def check(location, *, writes=True, **values):
    return preflight(
        [Location.parse(location)], StoreSettings.model_validate(values), writes=writes
    )


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(preflight_module, "TIMEOUT_SECONDS", 0.3)


@pytest.mark.parametrize("sign_payload", [False, True])
def test_a_good_bucket_passes_and_keeps_no_trace(bucket, sign_payload):
    assert check(bucket.location, sign_payload=sign_payload).endpoints == (bucket.endpoint,)
    assert bucket.keys() == bucket.uploads() == []


def test_a_wrong_secret_exits_2_before_a_run_folder_is_made(bucket, tmp_path):
    os.environ["AWS_SECRET_ACCESS_KEY"] = "hunter2"
    outcome = command("objects", "run", "--location", bucket.location, "--results-dir", tmp_path)
    assert outcome.code == 2
    assert "secret key is wrong" in outcome.stderr
    assert "hunter2" not in outcome.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_key(bucket):
    os.environ["AWS_ACCESS_KEY_ID"] = "nobody"
    with pytest.raises(Refused, match=r"InvalidAccessKeyId.*keys in the environment"):
        check(bucket.location)


def test_a_dry_run_contacts_nothing(bucket, proxy):
    flags = ["--target", bucket.location, "--endpoint", proxy.endpoint, "--dry-run", "--json"]
    outcome = command("checkpointing", "run", "--num-processes", 1, *flags)
    assert outcome.document["io"]["chunk_bytes"] == 16 << 20
    assert proxy.requests == []


def test_a_wrong_bucket(bucket):
    with pytest.raises(Refused, match=r"NoSuchBucket.*create it"):
        check("s3://no-such-bucket")


def test_a_closed_port(bucket, proxy, impatient):
    proxy.server_close()
    with pytest.raises(Refused, match=f"{proxy.endpoint}: the connection was refused"):
        check(bucket.location, endpoint=proxy.endpoint)
    assert check(bucket.location, endpoint=proxy.endpoint, skip_preflight=True).keys


def test_a_silent_server(bucket, proxy, impatient):
    proxy.rule = proxy.stall
    with pytest.raises(Refused, match=r"no answer for 300 ms.*--skip-preflight"):
        check(bucket.location, endpoint=proxy.endpoint)


@pytest.mark.parametrize("status", [200, 302, 404])
def test_a_web_server_is_not_taken_for_an_empty_bucket(bucket, proxy, status):
    page = Answer(status, {"Content-Type": "text/html"}, b"<html><body>Welcome</body></html>")
    proxy.rule = lambda request, forward: page
    with pytest.raises(Refused, match=r"S3.*Check --endpoint"):
        check(bucket.location, endpoint=proxy.endpoint, writes=False)


def test_tls_to_a_plain_port(bucket):
    with pytest.raises(Refused, match="does not speak TLS"):
        check(bucket.location, endpoint=bucket.endpoint.replace("http", "https"))


def test_certificates(tls_bucket, tmp_path):
    with pytest.raises(Refused, match=r"certificate is not trusted.*--ca-bundle"):
        check(tls_bucket.location)
    with pytest.raises(Refused, match="https://"):
        check(tls_bucket.location, endpoint=tls_bucket.endpoint.replace("https", "http"))
    (tmp_path / "empty.pem").write_text("")
    with pytest.raises(Refused, match="no PEM certificate"):
        check(tls_bucket.location, ca_bundle=str(tmp_path / "empty.pem"))
    os.environ["AWS_CA_BUNDLE"] = str(tls_bucket.server.certificate)
    assert check(tls_bucket.location).ca_bundle


@pytest.mark.parametrize(
    ("action", "denied"),
    [
        ("list", lambda request: "list-type" in request.path),
        ("read", lambda request: request.method == "GET" and request.path.endswith("probe")),
        ("write", lambda request: request.method == "PUT"),
        ("delete", lambda request: request.method == "DELETE"),
        ("start the upload of", lambda request: request.method == "POST"),
    ],
)
def test_each_missing_permission_is_named(bucket, proxy, action, denied):
    proxy.on(denied, refuse(403, "AccessDenied"))
    with pytest.raises(Refused, match=f"Cannot {action} s3://.*AccessDenied.*permission"):
        check(bucket.location, endpoint=proxy.endpoint)
    assert bucket.keys() == bucket.uploads() == []


def test_a_run_that_only_reads_writes_nothing(bucket, proxy):
    check(bucket.location, endpoint=proxy.endpoint, writes=False)
    assert {request.method for request in proxy.requests} == {"GET"}


def test_endpoints_must_serve_one_bucket(bucket, proxy):
    proxy.on(lambda request: request.path.endswith("probe"), refuse(404, "NoSuchKey"))
    with pytest.raises(Refused, match=f"{proxy.endpoint} does not see what"):
        check(bucket.location, endpoint=[bucket.endpoint, proxy.endpoint])
    assert bucket.keys() == []


def test_a_containers_role_gives_the_keys(bucket, proxy):
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    os.environ["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{proxy.endpoint}/role"
    proxy.rule = refuse(404, "NotFound")
    with pytest.raises(Refused, match="role gave none"):
        check(bucket.location)
    keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "Token": None}
    body = json.dumps(keys | {"Expiration": "2999-01-01T00:00:00Z"}).encode()
    proxy.rule = lambda request, forward: Answer(200, {}, body)
    assert check(bucket.location).keys is None
