"""Logins go to a script named ssh, so no host is contacted."""

import pytest

from storagebench.cluster import ssh_check
from storagebench.errors import Refused
from tests.product import command
from tests.simulated_hosts import write_script

FAKE_SSH = """
[[ "$*" == *BatchMode=yes* ]] || exec sleep 1000
case ${@: -2:1} in
  good*) echo "Welcome!"; exec /bin/bash -c "${@: -1}" ;;
  down*) echo "ssh: connect to host port 22: No route to host" >&2; exit 255 ;;
  locked) echo "Permission denied (publickey,password)." >&2; exit 255 ;;
  stranger) echo "Host key verification failed." >&2; exit 255 ;;
  bare) echo "bash: python: No such file or directory" >&2; exit 127 ;;
  old) echo storagebench-version=0.0.1 ;;
  mute) exec sleep 1000 ;;
esac"""


@pytest.fixture(autouse=True)
def fake_ssh(tmp_path, monkeypatch):
    write_script(tmp_path / "ssh", FAKE_SSH)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")


@pytest.mark.parametrize(
    ("host", "cause", "remedy"),
    [
        ("down", "is unreachable .*No route to host", "ssh reaches it"),
        ("locked", "asks for a password", "ssh-copy-id"),
        ("stranger", "has an unknown or changed key", "Log in once"),
        ("bare", "cannot run storagebench-tui", "Install"),
        ("old", "runs version 0.0.1", "Install"),
    ],
)
def test_only_the_faulty_host_is_named(host, cause, remedy):
    with pytest.raises(Refused, match=f"^Host {host} {cause}") as refusal:
        ssh_check.check_logins(["good", host])
    assert remedy in refusal.value.remedy
    assert "good" not in str(refusal.value)


def test_a_login_that_hangs_has_a_bound(monkeypatch):
    monkeypatch.setattr(ssh_check, "LOGIN_SECONDS", 0.3)
    with pytest.raises(Refused, match="Host mute did not answer"):
        ssh_check.check_logins(["mute"])


def test_a_run_names_every_faulty_host_before_its_launcher_starts(tmp_path):
    launcher = write_script(
        tmp_path / "launcher", f"[ $1 = --version ] && echo HYDRA || touch {tmp_path}/started"
    )
    places = ["--results-dir", tmp_path / "results", "--target", tmp_path / "target"]
    hosts = ["--hosts", "good,down1,locked,down2", "--mpi-bin", launcher]
    outcome = command("checkpointing", "run", *hosts, *places)
    assert outcome.code == 2
    assert "Host down1 is unreachable" in outcome.stderr
    assert "Likewise down2. Host locked asks for a password" in outcome.stderr
    assert not (tmp_path / "started").exists()
    assert not (tmp_path / "target").exists()
