"""No output replaces an input, a stored run or another output, under any of their names."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

import storagebench
from storagebench import Refused
from storagebench.runs.setup.preset_files import user_folder
from storagebench.runs.setup.request import default_results_dir
from storagebench.settings import InputFile, OutputFile, Unit
from storagebench.workloads import WORKLOADS
from storagebench_tui.cli.main import run
from tests.runs.stored import run_id, store_run

KV_RUN = '[[run]]\nworkload = "kvcache"\nmodel = "tiny-1b"\ncpu-mem-gb = 0\nduration = 2\n'
SHAPE = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 2}
FILES = {
    "one.toml": KV_RUN,
    "two.toml": f"{KV_RUN}num-users = 1\n{KV_RUN}num-users = 8\n",
    "hosted.toml": f'hosts = "hosts.txt"\nhardware = "./hw.toml"\n{KV_RUN}',
    "hw.toml": "num-gpus = 1\n",
    "hosts.txt": "localhost\n",
    "config.yaml": "{}\n",
    "ca.pem": "",
    "model/config.json": json.dumps(SHAPE | {"model_type": "llama"}),
    "model/hf_quant_config.json": "{}",
    "model/model.safetensors.index.json": "{}",
    "traces/a.csv": "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:00.0,100,10\n",
    "BurstGPT/data/BurstGPT_1.csv": "",
    "kept/storagebench-1/run.json": "{}",
    "kept/storagebench-1/step/manifest.json": "{}",
}


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return store_run(default_results_dir(), run_id(1))


def command(line):
    return run([*line.split(), "--no-ui"])


def refused(line, cause, victim):
    before = Path(victim).read_bytes()
    with pytest.raises(Refused, match=cause):
        command(line)
    assert Path(victim).read_bytes() == before


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("flags", "victim"),
    [
        ("--preset one.toml --io-trace-log", "one.toml"),
        ("--hardware hw.toml --output", "hw.toml"),
        ("--hosts hosts.txt --output", "hosts.txt"),
        ("--preset hosted.toml --output", "hosts.txt"),
        ("--preset hosted.toml --output", "hw.toml"),
        ("--config config.yaml --xlsx-output", "config.yaml"),
        ("--ca-bundle ca.pem --output", "ca.pem"),
        ("--model model --output", "model/config.json"),
        ("--model model --output", "model/hf_quant_config.json"),
        ("--model model/config.json --output", "model/model.safetensors.index.json"),
        ("--request-trace traces --io-trace-log", "traces/a.csv"),
        ("--request-trace traces/*.csv --output", "traces/a.csv"),
        ("--use-burst-trace --output", "BurstGPT/data/BurstGPT_1.csv"),
    ],
)
def test_a_run_keeps_its_inputs(flags, victim, link):
    if link:
        link(victim, "alias")
    refused(f"kvcache run {flags} {'alias' if link else victim} --dry-run", "overwrite", victim)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["result.json", "events.jsonl", "spec.toml"])
@pytest.mark.parametrize(
    "line", ["--preset one.toml --io-trace-log", "kvcache run --output", "runs export latest -o"]
)
def test_a_stored_run_is_kept(stored, line, name, link):
    link(stored.path / name, "alias.json")
    refused(f"{line} alias.json", "stored run's own file", stored.path / name)


def test_the_other_writers_are_guarded_too(stored):
    shutil.copy(stored.result_path, "base.json")
    refused("runs export base.json latest -o base.json", "overwrite", "base.json")
    manifest = "kept/storagebench-1/step/manifest.json"
    refused(f"runs export latest -o {manifest}", "stored run", manifest)
    refused(f"validate model --output {stored.result_path}", "stored run", stored.result_path)
    refused("validate model --output base.json --output ./base.json", "already", "base.json")
    os.symlink("model/config.json", "into.json")
    refused("validate model --output into.json", "never written to", "model/config.json")
    user_folder().mkdir(parents=True)
    (user_folder() / "mine.toml").symlink_to(stored.spec_path)
    refused("presets save mine objects run --force", "stored run", stored.spec_path)
    with pytest.raises(Refused, match="overwrite"):
        storagebench.run_preset("one.toml", io_trace_log="one.toml")
    with pytest.raises(Refused, match="overwrite"):
        storagebench.plan("kvcache", hardware="hw.toml", output="hw.toml")


@pytest.mark.parametrize(
    "line",
    [
        "--preset two.toml --io-trace-log o.csv",
        "--preset one.toml --repeat 2 --output o.csv",
        "--preset one.toml --sweep num-users=1,2 --xlsx-output o.csv",
        "--preset one.toml --io-trace-log o.csv --output alias",
    ],
)
def test_one_command_writes_a_file_once(line):
    os.symlink("o.csv", "alias")
    with pytest.raises(Refused, match="already writes"):
        command(line)
    assert not Path("o.csv").exists()


def test_a_replaced_file_keeps_its_mode_and_its_link():
    user_folder().mkdir(parents=True)
    lines = {
        "runs export latest -o export.json": Path("export.json"),
        "presets save mine objects run --force": user_folder() / "mine.toml",
        "--preset one.toml --io-trace-log ops.csv --output kv.json": Path("kv.json"),
    }
    for number, (line, link) in enumerate(lines.items()):
        real = Path(f"real-{number}").absolute()
        real.touch(0o600)
        link.symlink_to(real)
        command(line)
        assert link.is_symlink() and real.read_text()
        assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_every_file_setting_says_whether_it_is_read_or_written():
    for entry in WORKLOADS.values():
        spec = entry.spec_type
        paths = {flag for flag, unit in spec.marked(Unit).items() if unit.name == "PATH"}
        unmarked = paths - spec.marked(InputFile).keys() - spec.marked(OutputFile).keys()
        # A folder, and a flag that is always refused.
        assert unmarked <= {"results-dir", "validation-trace"}


@pytest.mark.parametrize("name", ["storagebench-dataset.json", "train/img_0_of_4.npz"])
def test_a_generated_dataset_is_kept(name):
    shutil.copytree(Path(__file__).parents[1] / "stored/dataset1", "data")
    path = f"data/unet3d/{name}"
    refused(f"runs export latest --format json -o {path}", "stored run", path)
