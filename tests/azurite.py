"""Azurite, Microsoft's emulator of Azure Blob Storage, on loopback."""

import base64
import hmac
import os
import re
import secrets
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

import urllib3

from tests.s3_server import START_SECONDS, free_port

ACCOUNT = "testaccount"
ACCOUNT_KEY = b"testsecret123"
NO_AZURITE = "There is no azurite-blob on PATH; `make test` installs one where npm is present"


def shared_access_signature(permissions="rwdlac", key=ACCOUNT_KEY):
    fields = {"sp": permissions, "ss": "b", "srt": "sco", "st": "", "se": "2999-01-01T00:00:00Z"}
    fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
    signed = "\n".join([ACCOUNT, *fields.values(), ""])
    fields["sig"] = base64.b64encode(hmac.digest(key, signed.encode(), "sha256")).decode()
    return urlencode({name: text for name, text in fields.items() if text})


@dataclass
class Azurite:
    port: int

    @property
    def environment(self):
        """The credential is named, or s3dlio would look for a managed identity."""
        return {
            "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "S3DLIO_AZURE_CREDENTIAL": "sas",
            "S3DLIO_AZURE_SAS_TOKEN": shared_access_signature(),
        }

    def request(self, method, path):
        url = f"http://127.0.0.1:{self.port}/{ACCOUNT}/{path}&{shared_access_signature()}"
        response = urllib3.request(method, url, retries=False, timeout=60)
        assert response.status < 300, response.data
        return response.data.decode()

    def new_container(self):
        name = f"test-{secrets.token_hex(6)}"
        self.request("PUT", f"{name}?restype=container")
        return Container(self, name)


@dataclass
class Container:
    server: Azurite
    name: str

    @property
    def location(self):
        return f"az://{ACCOUNT}/{self.name}/data"

    def keys(self):
        listing = self.server.request("GET", f"{self.name}?restype=container&comp=list")
        return re.findall("<Name>([^<]*)</Name>", listing)


@contextmanager
def running_azurite(folder):
    server = Azurite(free_port())
    arguments = ["--blobHost", "127.0.0.1", "--blobPort", str(server.port), "--silent"]
    # It reports its use to Microsoft unless told not to.
    arguments += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
    settings = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{base64.b64encode(ACCOUNT_KEY).decode()}"}
    settings["APPLICATION_INSIGHTS_NO_STATSBEAT"] = "true"
    with (folder / "azurite.log").open("wb") as log:
        process = subprocess.Popen(
            ["azurite-blob", *arguments],
            env=os.environ | settings,
            cwd=folder,
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while "successfully listens" not in (said := (folder / "azurite.log").read_text()):
            assert process.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.1)
        yield server
    finally:
        process.kill()
        process.wait()
