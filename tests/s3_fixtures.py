"""Fixtures for object stores: a new, empty `bucket` on MinIO, or `container` on Azurite."""

import os
import shutil
from contextlib import ExitStack
from unittest import mock

import pytest

from tests.azurite import NO_AZURITE, running_azurite
from tests.s3_proxy import Proxy
from tests.s3_server import ENVIRONMENT, NO_MINIO, running_minio

_CLOUD_VARIABLES = ("AWS_", "AZURE_", "S3DLIO_")


def _serve(folder, *, tls):
    if not shutil.which("minio"):
        pytest.skip(NO_MINIO)
    with running_minio(folder, tls=tls) as server:
        yield server


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    yield from _serve(tmp_path_factory.mktemp("minio"), tls=False)


@pytest.fixture(scope="session")
def tls_server(tmp_path_factory):
    yield from _serve(tmp_path_factory.mktemp("minio-tls"), tls=True)


@pytest.fixture
def s3_environment():
    """Dummy keys, and nothing of the user's own; what a library exports is undone too."""
    with mock.patch.dict(os.environ):
        for name in [name for name in os.environ if name.startswith(_CLOUD_VARIABLES)]:
            del os.environ[name]
        os.environ.update(ENVIRONMENT)
        yield


@pytest.fixture
def bucket(minio_server, s3_environment):
    os.environ["AWS_ENDPOINT_URL"] = minio_server.endpoint
    return minio_server.new_bucket()


@pytest.fixture
def tls_bucket(tls_server, s3_environment):
    os.environ["AWS_ENDPOINT_URL"] = tls_server.endpoint
    return tls_server.new_bucket()


@pytest.fixture
def new_proxy(minio_server):
    """Makes proxies before the server, which pass everything on until they are told otherwise."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Proxy(minio_server.port))


@pytest.fixture
def proxy(new_proxy):
    return new_proxy()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    if not shutil.which("azurite-blob"):
        pytest.skip(NO_AZURITE)
    with running_azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def container(azurite, s3_environment):
    os.environ.update(azurite.environment)
    return azurite.new_container()
