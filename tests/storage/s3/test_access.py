"""Where keys, servers and regions come from."""

import os

import pytest

from storagebench.errors import Refused
from storagebench.storage.location import Location
from storagebench.storage.s3.access import find_access
from storagebench.storage.s3.factory import connect
from storagebench.storage.s3.keys import Keys
from storagebench.storage.settings import StoreSettings
from storagebench.storage.store import StoreContext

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

[profile no-keys]
region = lab-2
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
        ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, {}, "AWS_ACCESS_KEY_ID is missing"),
        ({}, {"aws_profile": "no-keys"}, "the profile no-keys gave none"),
        ({}, {"endpoint": "http://127.0.0.1", "addressing_style": "virtual"}, "has none"),
        ({}, {"endpoint": "https://s3.eu-west-1.amazonaws.com", "region": "x"}, "in eu-west-1"),
        ({"AWS_ENDPOINT_URL": "http://me:hunter2@host"}, {}, "user or password"),
        ({"AWS_S3_ADDRESSING_STYLE": "virtual-hosted"}, {}, "no addressing style"),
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


def test_variables_from_a_crlf_file_and_a_stale_expiry_give_the_same_keys():
    clean = find().keys
    os.environ.update(AWS_ACCESS_KEY_ID="testkey\r", AWS_PROFILE="")
    os.environ["AWS_CREDENTIAL_EXPIRATION"] = "2001-01-01T00:00:00Z"
    assert find().keys == clean


class Unsent(Exception):
    pass


def first_url(location, monkeypatch, **values):
    """The URL that minio would ask for. Nothing is sent."""

    def urlopen(pool, method, url, **options):
        raise Unsent(url)

    settings = StoreSettings.model_validate(values)
    (via,) = connect(Location.parse(location), settings, StoreContext(), find_access(settings))
    monkeypatch.setattr(type(via.client._pool), "urlopen", urlopen)
    with pytest.raises(Unsent) as raised:
        via.client.size("k")
    return str(raised.value)


@pytest.mark.parametrize(
    ("host", "region", "path_style"),
    [
        ("s3.ap-south-1.amazonaws.com", "ap-south-1", False),
        ("s3-us-west-2.amazonaws.com", "us-west-2", False),
        ("s3-external-1.amazonaws.com", "us-east-1", False),
        ("s3.dualstack.us-east-2.amazonaws.com", "us-east-2", False),
        ("s3-fips.us-gov-west-1.amazonaws.com", "us-gov-west-1", False),
        ("s3.cn-north-1.amazonaws.com.cn", "cn-north-1", False),
        ("s3-accesspoint.us-west-2.amazonaws.com", "us-west-2", False),
        ("bucket.vpce-0a1b-c2d3.s3.us-west-1.vpce.amazonaws.com", "us-west-1", False),
        ("s3-accelerate.amazonaws.com", "eu-west-1", False),
        ("minio-0a1b.elb.us-east-2.amazonaws.com", "eu-west-1", True),
        ("internal-s3-lb-1.us-east-2.elb.amazonaws.com", "eu-west-1", True),
        ("ec2-192-0-2-1.compute-1.amazonaws.com:9000", "eu-west-1", True),
    ],
)
def test_a_host_on_aws_is_used_as_given(host, region, path_style, monkeypatch):
    access = find(endpoint=f"https://{host}")
    assert (access.region, access.path_style) == (region, path_style)
    url = first_url("s3://bkt", monkeypatch, endpoint=f"https://{host}")
    assert url == (f"https://{host}/bkt/k" if path_style else f"https://bkt.{host}/k")


def test_the_global_endpoint_stands_for_the_regions_own():
    access = find(endpoint="https://s3.amazonaws.com", region="us-west-2")
    assert access.endpoints == ("https://s3.us-west-2.amazonaws.com",)


def test_a_directory_bucket_is_refused(monkeypatch):
    with pytest.raises(Refused, match="S3 Express"):
        first_url("s3://bench--usw2-az1--x-s3", monkeypatch)
