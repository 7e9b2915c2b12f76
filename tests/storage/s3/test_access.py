"""Where keys, servers and regions come from."""

import os

import pytest

from storagebench.errors import Refused
from storagebench.storage.s3.access import Keys, find_access
from storagebench.storage.settings import StoreSettings

CONFIG = """\
[default]
region = eu-west-1

[profile lab]
region = lab-1
services = local
ca_bundle = /certificates/ca.pem
s3 =
  addressing_style = virtual

[services local]
s3 =
  endpoint_url = https://lab.invalid:9000

[profile single-sign-on]
sso_session = work
"""
CREDENTIALS = """\
# Comment
[lab]
aws_access_key_id = "lab-key"  # Quoted
AWS_SECRET_ACCESS_KEY=hunter2%;#
"""


@pytest.fixture(autouse=True)
def files(s3_environment, tmp_path):
    del os.environ["AWS_REGION"]
    for name, text in (("AWS_CONFIG_FILE", CONFIG), ("AWS_SHARED_CREDENTIALS_FILE", CREDENTIALS)):
        (tmp_path / name).write_text(text)
        os.environ[name] = str(tmp_path / name)
    return tmp_path / "AWS_SHARED_CREDENTIALS_FILE"


def find(**values):
    return find_access(StoreSettings.model_validate(values))


def drop_keys():
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]


def test_without_an_endpoint_it_is_aws_in_the_profiles_region():
    access = find()
    assert access.endpoints == ("https://s3.eu-west-1.amazonaws.com",)
    assert (access.path_style, access.keys.access_key) == (False, "testkey")


def test_a_named_profile_gives_everything_and_beats_keys_in_variables():
    access = find(aws_profile="lab")
    assert access.keys == Keys("lab-key", "hunter2%;#", None)
    assert (access.endpoints, access.region) == (("https://lab.invalid:9000",), "lab-1")
    assert (access.path_style, access.ca_bundle) == (False, "/certificates/ca.pem")
    assert "hunter2" not in repr(access)


def test_flags_beat_variables_which_beat_the_profile():
    os.environ.update(AWS_PROFILE="lab", AWS_ENDPOINT_URL="http://var\r", AWS_DEFAULT_REGION="var")
    access = find()
    assert (access.endpoints, access.region) == (("http://var",), "var")
    assert access.keys.access_key == "testkey"
    access = find(endpoint="http://flag", region="flag", addressing_style="path")
    assert (access.endpoints, access.region, access.path_style) == (("http://flag",), "flag", True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_keys(files, encoding):
    clean = find(aws_profile="lab")
    files.write_bytes(CREDENTIALS.replace("\n", "\r\n").encode(encoding))
    assert find(aws_profile="lab") == clean


def test_a_damaged_file_is_named_without_quoting_it(files):
    files.write_text("[lab]\naws_secret_access_key hunter2\n")
    with pytest.raises(Refused, match="Line 2 of") as raised:
        find()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("variables", "values", "words"),
    [
        ({}, {}, "No keys for S3"),
        ({"AWS_ACCESS_KEY_ID": "k"}, {}, "AWS_SECRET_ACCESS_KEY is missing"),
        ({"AWS_ACCESS_KEY_ID": "k", "AWS_SECRET_ACCESS_KEY": "hunter2\nx"}, {}, "line break"),
        ({"AWS_PROFILE": "lap"}, {}, "Did you mean lab"),
        ({"AWS_PROFILE": "single-sign-on"}, {}, "export-credentials"),
        ({"AWS_ENDPOINT_URL": "http://me:hunter2@host"}, {}, "user or password"),
        ({}, {"region": "a/b"}, "not the name of a region"),
        ({}, {"endpoint": "http://a", "ca_bundle": "ca.pem"}, "without an https://"),
    ],
)
def test_refusals(variables, values, words):
    drop_keys()
    os.environ.update(variables)
    with pytest.raises(Refused, match=words) as raised:
        find(**values)
    assert "hunter2" not in str(raised.value)


def test_a_rank_exports_exactly_the_supervisors_keys():
    access = find(aws_profile="lab")
    os.environ.update(AWS_SESSION_TOKEN="another's", AWS_PROFILE="absent-on-this-host")
    access.export()
    assert os.environ["AWS_ACCESS_KEY_ID"] == "lab-key"
    assert not {"AWS_SESSION_TOKEN", "AWS_PROFILE"} & os.environ.keys()
