"""Keys that expire: from a process, an assumed role or single sign-on, all on loopback."""

import hashlib
import json
import os
import threading
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from botocore.tokens import SSOTokenProvider

from storagebench.errors import Refused, RunFailed
from storagebench.storage.backends import open_store, preflight
from storagebench.storage.location import Location
from storagebench.storage.s3 import access as access_module
from storagebench.storage.s3 import connection
from storagebench.storage.s3.access import find_access
from storagebench.storage.s3.keys import Keys
from storagebench.storage.settings import StoreSettings
from tests.product import run_workload, wait_for
from tests.s3_proxy import Answer, refuse
from tests.s3_server import ACCESS_KEY, LIBRARIES, SECRET_KEY
from tests.simulated_hosts import needs_mpi, two_hosts

STORED_KEYS = f'aws_access_key_id = "{ACCESS_KEY}"\naws_secret_access_key = {SECRET_KEY} # mine\n'
ASSUMED = f"""
[default]
role_arn = arn:minio:iam:::role/benchmark
source_profile = stored
[profile stored]
{STORED_KEYS}"""


@pytest.fixture(autouse=True)
def config(bucket, tmp_path):
    """AWS_ENDPOINT_URL, which `bucket` sets, keeps STS and single sign-on on loopback too."""
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    os.environ.update(AWS_CONFIG_FILE=str(tmp_path / "config"), HOME=str(tmp_path))
    return tmp_path / "config"


def in_minutes(minutes):
    return (datetime.now(UTC) + timedelta(minutes=minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")


def keys_json(access_key=ACCESS_KEY, *, minutes):
    keys = {"Version": 1, "AccessKeyId": access_key, "SecretAccessKey": SECRET_KEY, "Token": None}
    return json.dumps(keys | {"Expiration": in_minutes(minutes)})


@pytest.fixture
def printed(config, tmp_path):
    """A file that the profile's credential_process prints."""
    path = tmp_path / "my keys.json"
    config.write_text(f'[default]\ncredential_process = cat "{path}"\n')
    return path


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(access_module, "RENEWAL_CHECK_SECONDS", 0.02)
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.0001)


def store_on(bucket, **values):
    settings = StoreSettings.model_validate(values)
    return closing(open_store(Location.parse(bucket.location), settings))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_run_under_an_assumed_role(bucket, config, proxy, tmp_path, library):
    config.write_text(ASSUMED)
    settings = {"location": bucket.location, "endpoint": proxy.endpoint, "storage_library": library}
    result = run_workload("objects", tmp_path / "runs", num_objects=1, object_size=10, **settings)
    assert result.status == "completed", result.error
    tokens = {request.headers["X-Amz-Security-Token"] for request in proxy.requests}
    assert None not in tokens
    stored = b"".join(path.read_bytes() for path in (tmp_path / "runs").glob("*/*"))
    assert not any(secret.encode() in stored for secret in (*tokens, SECRET_KEY))


@needs_mpi
def test_hosts_without_the_profile_use_the_supervisors_keys(bucket, config, proxy, tmp_path):
    config.write_text(ASSUMED)
    proxy.rule = lambda request, forward: (config.unlink(missing_ok=True), forward())[1]
    settings = {"location": bucket.location, "endpoint": proxy.endpoint, **two_hosts()}
    result = run_workload("objects", tmp_path / "runs", num_objects=4, object_size=10, **settings)
    assert result.status == "completed", result.error
    assert len({row.host for row in result.phases[0].ranks}) == 2


def test_single_sign_on(bucket, config, proxy, tmp_path):
    config.write_text(
        "[default]\nsso_session = work\nsso_account_id = 1\nsso_role_name = r\n"
        f"[sso-session work]\nsso_region = us-east-1\nsso_start_url = {proxy.endpoint}\n"
    )
    os.environ["AWS_ENDPOINT_URL_SSO"] = proxy.endpoint
    keys = {"accessKeyId": "a", "secretAccessKey": "s", "sessionToken": "t"}
    body = json.dumps({"roleCredentials": keys | {"expiration": int(time.time() + 3600) * 1000}})
    proxy.rule = lambda request, forward: Answer(200, {}, body.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SSOTokenProvider, "_SSO_TOKEN_CACHE_DIR", str(tmp_path))
        with pytest.raises(Refused, match="aws sso login --profile default"):
            find_access(StoreSettings())
        token = {"accessToken": "signed-in", "expiresAt": in_minutes(60)}
        (tmp_path / f"{hashlib.sha1(b'work').hexdigest()}.json").write_text(json.dumps(token))
        assert find_access(StoreSettings()).keys == Keys("a", "s", "t")
    assert proxy.requests[0].headers["x-amz-sso_bearer_token"] == "signed-in"


def test_a_role_that_wants_an_mfa_code_is_refused(config):
    config.write_text(ASSUMED.replace("source_profile", "mfa_serial = device-1\nsource_profile"))
    with pytest.raises(Refused, match=r"MFA code.*export-credentials"):
        find_access(StoreSettings())


@pytest.mark.parametrize("output", [None, "hunter2", '{"Version": 1}', "[]"])
def test_a_broken_process_is_refused(printed, output):
    if output:
        printed.write_text(output)
    with pytest.raises(Refused, match="No keys for S3 came from the profile default") as raised:
        find_access(StoreSettings())
    assert "hunter2" not in str(raised.value)


def test_the_wait_for_a_process_is_bounded(config, monkeypatch):
    config.write_text("[default]\ncredential_process = sleep 2\n")
    monkeypatch.setattr(access_module, "FIRST_FETCH_SECONDS", 0.2)
    with pytest.raises(Refused, match=r"in 0\.2 s.*credential_process"):
        find_access(StoreSettings())


def test_keys_are_renewed_and_outlast_a_failed_renewal(bucket, printed, proxy, eager):
    printed.write_text(keys_json(minutes=5))
    with store_on(bucket, endpoint=proxy.endpoint) as store:
        printed.unlink()
        proxy.rule = refuse(400, "ExpiredToken")

        def failure():
            with pytest.raises(RunFailed, match="not renewed") as raised:
                store.put_metadata("note", b"x")
            return raised.value.message

        wait_for(lambda: "my keys.json" in failure())
        assert f"={ACCESS_KEY}/" in proxy.requests[-1].headers["Authorization"]
        printed.write_text(keys_json("renewed", minutes=60))
        wait_for(lambda: failure() and "=renewed/" in proxy.requests[-1].headers["Authorization"])


def test_no_request_waits_for_a_slow_renewal(bucket, proxy, eager):
    os.environ["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{proxy.endpoint}/role"
    asked_again, written = threading.Event(), threading.Event()

    def answer_only_once(request, forward):
        if len(proxy.requests) > 1:
            asked_again.set()
            written.wait(60)
        return Answer(200, {}, keys_json(minutes=0.5).encode())

    proxy.rule = answer_only_once
    with store_on(bucket) as store:
        assert asked_again.wait(60)
        store.put_metadata("note", b"x")
        written.set()
    assert bucket.keys() == ["data/note"]


def test_exported_keys_are_not_taken_for_the_users_own(printed):
    printed.write_text(keys_json("first", minutes=60))
    find_access(StoreSettings()).export()
    printed.write_text(keys_json("second", minutes=60))
    assert find_access(StoreSettings()).keys.access_key == "second"


def test_a_hosts_role_is_not_asked_if_the_preflight_is_skipped(bucket, proxy):
    os.environ["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{proxy.endpoint}/role"
    settings = StoreSettings(skip_preflight=True)
    access = preflight([Location.parse(bucket.location)], settings, writes=True)
    assert (access.keys, proxy.requests) == (None, [])
