"""A real MinIO on loopback, for tests and benchmarks."""

import io
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import urllib3
from minio import Minio
from minio.error import MinioException

ACCESS_KEY = "testkey"
SECRET_KEY = "testsecret123"
# No client may look for keys, a profile or a server anywhere else.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "127.0.0.1",
}
LIBRARIES = ("minio", "s3torchconnector", "s3dlio")
NO_MINIO = "There is no minio on PATH; `make test` installs one where micromamba is present"
START_SECONDS = 90


@dataclass
class Server:
    port: int
    certificate: Path | None

    @property
    def endpoint(self):
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}"

    @cached_property
    def client(self):
        pool = urllib3.PoolManager(timeout=60, retries=False, ca_certs=self.certificate)
        secure, address = bool(self.certificate), f"127.0.0.1:{self.port}"
        return Minio(
            address, ACCESS_KEY, SECRET_KEY, secure=secure, region="us-east-1", http_client=pool
        )

    def new_bucket(self):
        name = f"test-{secrets.token_hex(6)}"
        self.client.make_bucket(name)
        return Bucket(self, name)


@dataclass
class Bucket:
    server: Server
    name: str

    @property
    def location(self):
        return f"s3://{self.name}/data"

    @property
    def endpoint(self):
        return self.server.endpoint

    def put(self, name, content):
        self.server.client.put_object(self.name, name, io.BytesIO(content), len(content))

    def get(self, name):
        return self.server.client.get_object(self.name, name).data

    def keys(self):
        entries = self.server.client.list_objects(self.name, recursive=True)
        return [entry.object_name for entry in entries]

    def start_upload(self, name):
        self.server.client._create_multipart_upload(self.name, name, {})

    def uploads(self):
        """The keys of open uploads. Without a key, MinIO lists those of every bucket."""
        listed = partial(self.server.client._list_multipart_uploads, self.name)
        names = {upload.object_name for upload in listed().uploads}
        return sorted(name for name in names if listed(prefix=name).uploads)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _make_certificate(folder):
    """Returns the file of the authority that signed it."""
    new = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"]
    new += ["-pkeyopt", "ec_paramgen_curve:prime256v1"]
    authority = ["-subj", "/CN=Test authority", "-keyout", "ca.key", "-out", "ca.pem"]
    authority += ["-addext", "keyUsage=keyCertSign"]
    server = ["-subj", "/CN=127.0.0.1", "-keyout", "private.key", "-out", "public.crt"]
    server += ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    server += ["-addext", "basicConstraints=CA:FALSE"]
    for arguments in (authority, server):
        subprocess.run(new + arguments, cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


@contextmanager
def running_minio(folder, *, tls=False):
    certificates, data = folder / "certificates", folder / "minio-data"
    certificates.mkdir()
    server = Server(free_port(), _make_certificate(certificates) if tls else None)
    address = f"127.0.0.1:{server.port}"
    settings = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
    with (folder / "minio.log").open("wb") as log:
        process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", address, "--certs-dir", certificates, data],
            env=os.environ | settings | {"HOME": str(folder)},
            stdout=log,
            stderr=log,
        )
    try:
        _wait_until_ready(server, process, folder)
        yield server
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(data, ignore_errors=True)


def _wait_until_ready(server, process, folder):
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return server.new_bucket().put("ready", b"yes")
        except (MinioException, urllib3.exceptions.HTTPError):
            alive = process.poll() is None and time.monotonic() < deadline
            assert alive, (folder / "minio.log").read_text()
            time.sleep(0.1)
