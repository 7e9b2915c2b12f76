import json
import subprocess
import sys
from pathlib import Path

import pytest

import storagebench
from storagebench_tui.cli import main
from storagebench_tui.cli.aliases import translate
from tests.product import Outcome, command

TINY = "--checkpoint-size 1MiB -np 1 -ncw 1 --time-between-checkpoints 0"


@pytest.fixture
def cli(monkeypatch, capsys):
    """The entry point in this process, for commands that start no run."""

    def call(line):
        monkeypatch.setattr(sys, "argv", ["storagebench-tui", *line.split()])
        return Outcome(main.main(), *capsys.readouterr())

    return call


def test_a_run_leaves_a_folder_whose_spec_repeats_it(tmp_path):
    target = tmp_path / "[bold]dossier é"
    places = ["--results-dir", tmp_path / "results", "--checkpoint-folder", target]
    first = command("--json", "checkpointing", "run", *TINY.split(), *places)
    (folder,) = (tmp_path / "results").iterdir()
    assert {path.name for path in folder.iterdir()} == {
        "spec.toml",
        "events.jsonl",
        "run.log",
        "result.json",
    }
    assert (first.code, first.document) == (0, json.loads((folder / "result.json").read_text()))

    second = command("--preset", folder / "spec.toml", "--no-ui")
    assert second.code == 0
    assert "Completed" in second.stdout
    assert "not an official" in second.stdout
    assert "[bold]dossier" in second.stderr
    specs = [json.loads(path.read_text())["spec"] for path in folder.parent.glob("*/result.json")]
    assert specs == [first.document["spec"]] * 2


def test_quickstart_moves_data_on_every_tier_and_folds_its_expected_warnings(tmp_path):
    shorter = ["--checkpoint-size", "4MiB", "--duration", 4, "--results-dir", tmp_path]
    outcome = command(
        "--preset", "quickstart", "--gpu-mem-gb", 0.03, "--cpu-mem-gb", 0.03, *shorter
    )
    assert outcome.code == 0
    assert outcome.stdout.count("Expected here: ") == 2
    assert "run longer" not in outcome.stdout
    checkpointing, kvcache = (
        json.loads(p.read_text()) for p in sorted(tmp_path.glob("*/result.json"))
    )
    assert checkpointing["plan"]["targets"][0]["location"] in outcome.stderr
    assert all(kvcache["tiers"][tier]["write"]["bytes"] for tier in ("gpu", "cpu", "storage"))


def test_the_version_is_ours_after_a_command_too():
    assert command("objects", "run", "--version").stdout.strip() == storagebench.__version__


def test_a_word_that_no_flag_takes_is_named():
    outcome = command("objects", "run", "--keep-data", "false")
    assert (outcome.code, outcome.stderr.splitlines()[0]) == (2, "Error: Nothing here takes false.")
    assert "--keep-data=false" in outcome.stderr


def test_a_preset_may_write_in_one_run_and_read_in_the_next(tmp_path):
    run = "[[run]]\nworkload = 'checkpointing'\nnum-checkpoints-"
    text = "checkpoint-size = 99\nnum-processes = 1\n"
    text += f"{run}write = 1\nnum-checkpoints-read = 0\n{run}write = 0"
    (tmp_path / "split.toml").write_text(text)
    written, read = command("--preset", tmp_path / "split.toml", "--json").documents
    assert read["spec"]["from-run"] == written["id"]


def test_datasize_answers_even_where_the_run_would_be_refused(cli):
    flags = "--model llama3-1t --num-checkpoints-write 10000 --json"
    sized, dry, real = (
        cli(f"checkpointing {words} {flags}") for words in ("datasize", "run --dry-run", "run")
    )
    assert (sized.code, dry.code, real.code, real.stdout) == (0, 2, 2, "")
    for plan in (sized.document, dry.document):
        assert (plan["checkpoint_bytes"], plan["files"]) == (16564174094592, 2072)
    assert "of space" in real.stderr


def test_presets_are_saved_listed_and_shown(cli):
    assert cli(f"presets save mine checkpointing run {TINY} --description Tiny").code == 0
    assert cli("presets save mine --preset quickstart").code == 2
    assert cli("presets save other --preset mine --checkpoint-size 3MiB").code == 0
    listed = {entry["name"]: entry for entry in cli("presets list --json").document}
    assert (listed["mine"]["description"], listed["8xh200-tp8"]["origin"]) == ("Tiny", "bundled")
    assert cli("presets show other").stdout == Path(listed["other"]["path"]).read_text()
    assert cli("--preset other --dry-run --json").document["checkpoint_bytes"] == 3 << 20


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("checkpointing run --modle x", "Did you mean --model"),
        ("checkpointing run --checkpoint-size lots", "is not a size"),
        ("checkpointing run --checkpoint-folder --dry-run", "requires an argument"),
        ("checkpointing run --object", "not object storage"),
        ("checkpointing run --params a=b", "DLIO is not used"),
        ("checkpointing run --target /a --checkpoint-folder /b", "Give only one"),
        ("checkpointing run --target /tmp/\udcff", "not valid UTF-8"),
        ("checkpointing run --system-name \udcff", "not valid UTF-8"),
        ("--preset ~no-such-user/mine.toml", "Cannot read"),
        ("--preset quickstrat", "Did you mean quickstart"),
        ("--preset ckpt-llama3-8b --num-users 3", "--num-users"),
        ("kvcache run --preset ckpt-llama3-8b", "has no kvcache run"),
        ("closed training unet3d run", "mlpstorage"),
        ("vectordb run", "mlpstorage"),
    ],
)
def test_bad_input_is_one_message_and_exit_2(cli, line, words):
    outcome = cli(line)
    assert (outcome.code, outcome.stdout, outcome.stderr.count("Error: ")) == (2, "", 1)
    assert words in outcome.stderr


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            "closed checkpointing run file -m x -np=8 --o-direct --what-if",
            "checkpointing run --target-kind file --model x --num-processes 8 --io-mode direct "
            "--dry-run --closed",
        ),
        (
            "open training unet3d datasize -g b200",
            "training datasize --model unet3d --accelerator-type b200",
        ),
        ("kvcache run --trials 3 --mpi-params -np", "kvcache run --repeat 3 --mpi-params -np"),
    ],
)
def test_mlpstorage_spellings(theirs, ours):
    assert translate(theirs.split()) == ours.split()


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [(f"checkpointing run {TINY} --no-ui", "textual"), ("checkpointing run --help", "numpy")],
)
def test_what_is_not_needed_is_not_imported(line, unwanted):
    script = "import sys; from storagebench_tui.cli.main import run; "
    script += f"sys.exit(run({line.split()}) or {unwanted!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_relative_path_in_a_folder_that_is_gone_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert "current folder is gone" in cli("checkpointing datasize --target here").stderr
    assert cli("checkpointing datasize").code == 0


def test_any_toml_can_be_shown_as_json(cli, tmp_path):
    (tmp_path / "odd.toml").write_text("when = 2026-01-01\nhow = inf")
    shown = cli(f"presets show {tmp_path}/odd.toml --json").document
    assert shown == {"when": "2026-01-01", "how": "Infinity"}


def test_the_profile_of_this_machine_can_be_used(cli, tmp_path):
    (tmp_path / "here.toml").write_text("format = 1\n" + cli("presets profile").stdout)
    plan = cli(f"checkpointing datasize --hardware {tmp_path}/here.toml --json").document
    assert "its stated memory" in plan["summary"][-1]
