import json
import pwd
import subprocess
import sys
from pathlib import Path

import pytest

import storagebench
from storagebench import read_result
from storagebench.mlperf.command_line import translate
from storagebench.runs.setup.options import RunOptions
from storagebench_tui.cli import main
from tests.product import Outcome, command
from tests.report.test_answer import assert_fits_one_screen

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
    assert outcome.stdout.count("The preset expects ") == 2
    assert "run longer" not in outcome.stdout
    for folder in tmp_path.glob("*/result.json"):
        assert_fits_one_screen(read_result(folder.parent))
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
        ("closed training unet3d run -cf x", "Use checkpointing run"),
        ("vectordb run", "mlpstorage"),
        ("reports reportgen", "validate PATH"),
        ("checkpointing run --stream-log-level --dry-run", "needs a value"),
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
        (
            "whatif checkpointing configview object -sn x --quiet",
            "checkpointing run --target-kind object --system-name x --dry-run",
        ),
        (
            "kvcache run --object s3 -d 5 --color=never",
            "kvcache run --target-kind object --duration 5",
        ),
        ("validate --debug -- -m", "validate -- -m"),
    ],
)
def test_mlpstorage_spellings(theirs, ours):
    assert translate(theirs.split()) == ours.split()


# What mlpstorage's v2.0 and v3.0 parsers take, beside the flags that are ours too.
THEIR_LOGGING = "--debug --verbose --quiet --stream-log-level DEBUG --color never"
THEIR_COMMON = (
    "--config-file=x -c=x --verify-lockfile=x --skip-validation --skip-ssh-check -aip "
    "--skip-fs-separation-gate --allow-invalid-params --ssh-username=x -u=x --dlio-bin-path=x "
    "-dp=x --params=x -p=x --param=x "
    "--timeseries-interval=1 --skip-timeseries --max-timeseries-samples=1"
)
THEIR_OWN = {
    "checkpointing run": f"{THEIR_COMMON} --checkpoint-subset -at=b200",
    "kvcache run": "--kvcache-bin-path=x --npernode=2 --num-processes-per-client=2",
    "kvcache datasize": "--cache-dir=x -rd=x -sn=x --what-if --loops=2 --file",
    "training datasize": "-et=mpi --mpi-bin=x --oversubscribe -cf=x -sn=x --closed --mpi-params=-x",
    "validate": "--csv=x --submitters=x --skip-output-file --reference-checksum=x",
}


@pytest.mark.parametrize(
    ("words", "flag"), [(words, f) for words, flags in THEIR_OWN.items() for f in flags.split()]
)
def test_mlpstorages_other_flags_are_refused_with_a_reason(cli, words, flag):
    outcome = cli(f"{words} {flag.replace('=', ' ')}")
    assert outcome.code == 2
    assert " has no effect: " in outcome.stderr


def test_flags_that_only_steer_mlpstorages_log_change_nothing(cli):
    line = "training datasize -m unet3d -at b200 -ma 8 -cm 64 --json"
    assert cli(f"{line} {THEIR_LOGGING}").document == cli(line).document


@pytest.mark.parametrize("value", ["--version", "--json", "--no-ui", "--help", "-np", "--debug"])
def test_a_launchers_flag_is_not_taken_for_one_of_ours(cli, value):
    assert cli(f"presets save mine objects run --mpi-params {value}").stdout.startswith("Saved")
    assert cli("presets show mine --json").document["run"][0]["mpi-params"] == [value]


def test_a_saved_preset_names_its_profile_and_spells_sizes_as_typed(cli):
    flags = "--hardware 8xh200-tp8 --tensor-parallel 1 --io-trace-log /t.csv --cpu-speed 38.4TB"
    assert cli(f"presets save mine kvcache run {flags}").code == 0
    own = {"tensor-parallel": 1, "io-trace-log": "/t.csv", "cpu-speed": "38.4TB"}
    assert cli("presets show mine --json").document == {
        "format": 1,
        "hardware": "8xh200-tp8",
        "run": [{"workload": "kvcache", **own}],
    }


def test_a_profile_with_an_unset_value_is_saved_as_its_values(cli):
    flags = "--hardware 8xh200-tp8 --unset client-host-memory-in-gb"
    assert cli(f"presets save mine checkpointing run {flags}").code == 0
    assert "hardware" not in cli("presets show mine --json").document


@pytest.mark.parametrize(
    "text", ["{}\n[[run]]\nworkload = 'objects'", "[[run]]\n{}\nworkload = 'objects'"]
)
def test_a_flag_of_the_command_in_a_preset_is_sent_to_the_command_line(cli, tmp_path, text):
    for flag in RunOptions.fields().keys() - {"hardware", "target"}:
        (tmp_path / "p.toml").write_text(text.format(f"{flag} = 3"))
        outcome = cli(f"--preset {tmp_path}/p.toml")
        assert outcome.code == 2
        assert f"p.toml, line {1 + text.startswith('[')}: " in outcome.stderr
        assert f"give --{flag} when you run" in outcome.stderr


def test_a_user_without_a_home_folder_only_has_to_name_a_results_folder(cli, monkeypatch, tmp_path):
    for name in ("HOME", *(f"XDG_{kind}_HOME" for kind in ("CONFIG", "DATA", "CACHE", "STATE"))):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert cli("presets list").code == cli("runs list").code == 0
    line = f"--preset objects-small --target {tmp_path} --dry-run"
    assert "no home folder" in cli(line).stderr
    assert "no home folder" in cli(f"{line} --results-dir ~/runs").stderr
    assert cli(f"{line} --results-dir {tmp_path}").code == 0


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
