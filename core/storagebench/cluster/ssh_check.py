"""Checking ssh to each host before the launch, since launchers hang or do not name the host."""

import shlex
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from storagebench.cluster.host_list import some_of
from storagebench.errors import Refused
from storagebench.version import APP_NAME, __version__

LOGIN_SECONDS = 30
_LOGINS_AT_ONCE = 64
_SSH_FAILED = 255
_SSH = ("ssh", "-x", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10")
# Login scripts may print too, so the answer is marked.
_MARK = "storagebench-version="
_ASK_VERSION = f"from storagebench.version import __version__ as v; print({_MARK!r} + v)"
SAME_RELEASE = f"Install {APP_NAME} {__version__} on every host, for {sys.executable}."


def check_logins(hosts: Sequence[str]) -> None:
    """Refuse unless every host accepts a login without a password and runs this version."""
    with ThreadPoolExecutor(_LOGINS_AT_ONCE) as pool:
        # In batches, so that a cluster that is down costs one timeout and not one a batch.
        for start in range(0, len(hosts), _LOGINS_AT_ONCE):
            batch = hosts[start : start + _LOGINS_AT_ONCE]
            faults = dict(zip(batch, pool.map(_log_in, batch), strict=True))
            by_remedy: dict[str, list[tuple[str, Refused]]] = {}
            for host, fault in faults.items():
                if fault:
                    by_remedy.setdefault(fault.remedy, []).append((host, fault))
            if by_remedy:
                raise Refused(
                    " ".join(map(_describe_faults, by_remedy.values())), " ".join(by_remedy)
                )


def _describe_faults(alike: list[tuple[str, Refused]]) -> str:
    (host, fault), others = alike[0], [host for host, _ in alike[1:]]
    return f"Host {host} {fault.message}" + (f" Likewise {some_of(others)}." if others else "")


def _log_in(host: str) -> Refused | None:
    unreachable = "Check the name, and that ssh reaches it from here."
    try:
        login = subprocess.run(
            [*_SSH, host, shlex.join([sys.executable, "-P", "-c", _ASK_VERSION])],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=LOGIN_SECONDS,
            # Without a terminal, nothing can prompt.
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        return Refused(f"did not answer within {LOGIN_SECONDS} s.", unreachable)
    except OSError as error:
        return Refused(f"needs ssh, which cannot run: {error.strerror}.", "Install an ssh client.")
    said = (login.stderr.strip().splitlines() or ["no message"])[-1][:200].rstrip(".")
    if login.returncode == _SSH_FAILED:
        if "host key" in said.lower():
            return Refused(f"has an unknown or changed key ({said}).", "Log in once with ssh.")
        if any(word in said.lower() for word in ("permission denied", "password", "authenticat")):
            remedy = "Set up login by key, for example with ssh-copy-id."
            return Refused(f"asks for a password or refuses our key ({said}).", remedy)
        return Refused(f"is unreachable ({said}).", unreachable)
    version = login.stdout.partition(_MARK)[2].split()[:1]
    if not version:
        return Refused(f"cannot run {APP_NAME} ({said}).", SAME_RELEASE)
    if version[0] != __version__:
        return Refused(f"runs version {version[0]}, not {__version__}.", SAME_RELEASE)
    return None
