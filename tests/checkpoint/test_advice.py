"""`checkpointing advise`: its formulas against simulated failures, and the command."""

import csv
import json
import random
import re

import hypothesis
import pytest
from hypothesis import strategies as st

import storagebench
from storagebench.errors import BadSetting
from storagebench.harness.advice import MeasuredRun
from storagebench.workloads.checkpoint.advice.advise import advise
from storagebench.workloads.checkpoint.advice.goodput import TrainingJob
from storagebench.workloads.checkpoint.advice.report import report
from storagebench.workloads.checkpoint.advice.spec import CheckpointAdviceSpec
from storagebench_tui.report.html import blocks_page
from tests.models import configs
from tests.pairs import pair
from tests.product import command, run_workload

JOB = {"model": "llama3-70b", "num_gpus": 4096, "write_speed": "20GB/s", "read_speed": "40GB/s"}
LLAMA_70B_BYTES = 978_406_572_032


def ask(**settings):
    given = {key: value for key, value in (JOB | settings).items() if value is not None}
    (advice,) = storagebench.ask("checkpointing advise", **given)
    return advice


def origins(advice):
    return {one.flag: one.origin for one in advice.assumptions}


def simulate(job, interval, failures=6000):
    """Play the job a save at a time, and return the share of the time whose training was kept."""
    rng, kept, elapsed = random.Random(1), 0.0, 0.0
    is_async = job.async_stall_seconds is not None
    for _ in range(failures):
        fails_at = rng.expovariate(1 / job.mtbf_seconds)
        now, writer_free_at = job.restart_seconds + job.restore_seconds, 0.0
        while now < fails_at:
            now = max(now + interval, writer_free_at)
            now += job.async_stall_seconds if is_async else job.save_seconds
            writer_free_at = now + job.save_seconds if is_async else now
            kept += interval if writer_free_at <= fails_at else 0
        elapsed += fails_at
    return kept / elapsed


@pytest.mark.parametrize("async_stall", [None, 5])
@pytest.mark.parametrize(
    ("save", "restore", "mtbf", "restart"),
    [(30, 20, 11_160, 600), (300, 100, 11_160, 600), (900, 900, 7200, 0), (60, 300, 1000, 600)],
)
def test_goodput_is_that_of_simulated_failures(save, restore, mtbf, restart, async_stall):
    job = TrainingJob(9000, 9000 / save, 9000 / restore, mtbf, restart, async_stall)
    goodput = simulate(job, job.interval_seconds)
    assert job.goodput == pytest.approx(goodput, abs=0.01)
    for factor in (0.5, 2):
        assert simulate(job, factor * job.interval_seconds, 3000) < goodput + 0.01


@pytest.mark.parametrize(("stall", "minutes", "goodput"), [(300, 43, 0.74), (60, 19, 0.85)])
def test_the_interval_is_young_and_dalys(stall, minutes, goodput):
    job = TrainingJob(stall, 1, 1e18, 3.1 * 3600, 600)
    assert (round(job.interval_seconds / 60), round(job.goodput, 2)) == (minutes, goodput)


def test_an_asynchronous_save_ends_before_the_next_begins():
    advice = ask(write_speed="1GB/s")
    assert advice.async_.interval_seconds == advice.save_seconds == LLAMA_70B_BYTES / 1e9


@pytest.mark.parametrize("read_speed", ["40GB/s", None])
@pytest.mark.parametrize("mode", ["sync", "async_"])
def test_the_required_speed_gives_the_target(mode, read_speed):
    settings = {"target_goodput": "93%", "read_speed": read_speed}
    speed = getattr(ask(**settings), mode).required_write_bytes_per_second
    assert getattr(ask(write_speed=speed, **settings), mode).goodput == pytest.approx(0.93)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mtbf": "3.1h"}, "No write speed reaches 95%: a failure every 3.1 h, with 10 min to"),
        ({"async_stall": "10m"}, "with asynchronous saves no speed reaches it"),
    ],
)
def test_a_target_out_of_reach_is_explained(settings, words):
    advice = ask(**settings)
    assert advice.async_.required_write_bytes_per_second is None
    assert words in advice.answer


@pytest.mark.parametrize("speed", ["100Gb/s", "100 Gbit/s", "100gbps"])
def test_a_speed_in_bits_is_refused(speed):
    with pytest.raises(BadSetting, match="is in bits"):
        ask(write_speed=speed)


def test_the_json_has_sizes_times_and_costs():
    flags = "--model llama3-70b --num-gpus 1024 --write-speed 20GB/s --read-speed 40GB --keep 5"
    outcome = command("checkpointing", "advise", *flags.split(), "--gpu-hour-cost", "3", "--json")
    advice = json.loads(outcome.stdout)
    assert (advice["checkpoint_bytes"], advice["capacity_bytes"] / 5) == (LLAMA_70B_BYTES,) * 2
    assert advice["save_seconds"] == 2 * advice["restore_seconds"] == LLAMA_70B_BYTES / 20e9
    assert advice["mtbf_seconds"] == pytest.approx(28.8 * 3600, rel=0.01)
    for mode in advice["sync"], advice["async"]:
        assert mode["lost_gpu_hours_per_day"] == pytest.approx((1 - mode["goodput"]) * 24 * 1024)
        assert mode["lost_cost_per_day"] == pytest.approx(3 * mode["lost_gpu_hours_per_day"])
        assert 0 < mode["storage_cost_per_day"] < mode["lost_cost_per_day"]
        assert sorted(mode["goodput_curve"], key=lambda point: point[1]) == mode["goodput_curve"]


def test_every_setting_is_marked_given_or_assumed():
    advice = ask(restart_time=600)
    given = {flag for flag, origin in origins(advice).items() if origin == "given"}
    assert given == {"--model", "--num-gpus", "--write-speed", "--read-speed", "--restart-time"}
    flags = {f"--{flag}" for flag in CheckpointAdviceSpec.fields()}
    assert flags - set(origins(advice)) == {"--measured", "--results-dir"}
    assert all(one.source for one in advice.assumptions if one.origin == "assumed")


def test_a_config_is_advised_on_with_its_doubts(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(configs.DEEPSEEK_V3 | {"model_type": "new"}))
    advice = ask(model=tmp_path, optimizer_bytes=8)
    assert advice.checkpoint_bytes == pytest.approx(671e9 * 10, rel=0.01)
    assert "parameters-uncertain" in {finding.rule for finding in advice.findings}


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        ("saves-outlast-failures", {"write_speed": "10MB/s"}),
        ("saves-outlast-failures", {"read_speed": 1}),
        ("speed-assumed", {"write_speed": None}),
        ("job-too-small", {"num_gpus": 4}),
        ("job-too-small", {"write_speed": "100TB/s"}),
        ("one-checkpoint", {"keep": 1}),
    ],
)
def test_caveats(rule, settings):
    pair(rule, ask(**settings), ask())


def test_an_assumed_write_speed_is_named_in_the_answer():
    assert ask(write_speed=None).answer.endswith("The write speed, 10.0 GiB/s, is only an example.")
    assert "example" not in ask().answer


def test_a_days_writes_are_a_checkpoint_for_each_interval_and_stall():
    mode = ask(mtbf="1000d", restart_time=0).sync
    saves = 86_400 / (mode.interval_seconds + mode.stall_seconds)
    assert mode.written_bytes_per_day == pytest.approx(saves * LLAMA_70B_BYTES, rel=0.001)


def test_saves_that_outlast_failures_are_the_answer():
    assert ask(write_speed="10MB/s").answer.startswith("A save takes 27.2 h, longer than the 7.2 h")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    settings = {"checkpoint_size": "1MiB", "num_checkpoints_write": 1, "num_processes": 1}
    settings |= {"time_between_checkpoints": 0, "checkpoint_folder": folder / "data"}
    result = run_workload("checkpointing", folder, **settings)
    return result, {"measured": result.id, "results_dir": next(folder.rglob(result.id)).parent}


def test_measured_speeds_come_with_their_runs_caveats(measured):
    result, flags = measured
    advice = ask(write_speed=None, **flags)
    assert advice.write_bytes_per_second == result.phases[0].bytes_per_second
    assert (origins(advice)["--write-speed"], origins(advice)["--read-speed"]) == (
        "measured",
        "given",
    )
    rules = {finding.rule for finding in advice.findings}
    assert {"scaled", "too-short", "checkpoint-extrapolated", "measured-extent"} <= rules
    assert "extrapolated from a small run" in advice.answer


def test_a_run_of_the_jobs_size_is_not_called_extrapolated(measured):
    tiny = {"num-layers": 1, "hidden-size": 8, "ffn-hidden-size": 8, "vocab-size": 8}
    tiny |= {"num-attention-heads": 1, "num-kv-heads": 1}
    advice = advise(CheckpointAdviceSpec.parse({"model": tiny, "num-gpus": 8}), measured[0])
    assert "checkpoint-extrapolated" not in {finding.rule for finding in advice.findings}
    assert "extrapolated" not in advice.answer


def test_a_run_that_cannot_serve_is_refused(measured):
    result, flags = measured
    with pytest.raises(BadSetting, match="no effect when both speeds are given"):
        ask(**flags)
    with pytest.raises(BadSetting, match="did not complete"):
        MeasuredRun(result.model_copy(update={"status": "stopped"}))
    only_wrote = result.model_copy(update={"phases": result.phases[:1]})
    with pytest.raises(BadSetting, match="measured no speed that is not also given"):
        advise(CheckpointAdviceSpec.parse({"write-speed": "1GB/s"}), only_wrote)
    with pytest.raises(BadSetting, match="measured no speed of plain reads or writes"):
        advise(CheckpointAdviceSpec(), result.model_copy(update={"phases": []}))


def test_a_paced_runs_speeds_are_its_rates_while_busy(measured):
    latency = measured[0].tiers["storage"].read.latency_seconds.model_dump() | {"count": 10}
    read = {"bytes": 600, "latency_seconds": latency | {"mean": 3}}
    write = {"bytes": 100, "latency_seconds": latency | {"mean": 1}}
    drives = [{"busy_seconds": 4, "read": read, "write": write}] * 2
    run = MeasuredRun(measured[0].model_copy(update={"details": {"drives": drives}}))
    assert (run.bytes_per_second("read"), run.bytes_per_second("write")) == (400, 200)
    assert "measured-paced" in {finding.rule for finding in run.caveats()}


def test_a_sweep_gives_rows_and_a_page(tmp_path):
    flags = ("checkpointing", "advise", "--sweep", "write-speed=10GB/s,40GB/s", "--output")
    assert (
        command(*flags, tmp_path / "a.csv").code == command(*flags, tmp_path / "a.html").code == 0
    )
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["saves"] for row in rows] == ["sync", "async"] * 2
    assert float(rows[0]["goodput"]) < float(rows[2]["goodput"])
    page = (tmp_path / "a.html").read_text()
    assert (page.count("<details>"), page.count("<polyline"), page.count("target, 95%")) == (
        2,
        4,
        2,
    )


@hypothesis.settings(max_examples=60, derandomize=True, deadline=None)
@hypothesis.given(
    st.fixed_dictionaries(
        {},
        optional={
            "num-gpus": st.integers(1, 10**7),
            "write-speed": st.integers(0, 60).map(lambda power: 1 << power),
            "read-speed": st.integers(0, 60).map(lambda power: 1 << power),
            "mtbf": st.floats(1, 1e10),
            "restart-time": st.floats(0, 1e10),
            "async-stall": st.floats(0.001, 1e10),
            "target-goodput": st.floats(0, 1, exclude_min=True, exclude_max=True),
        },
    )
)
def test_any_accepted_settings_give_a_sound_advice_and_page(values):
    advice = advise(CheckpointAdviceSpec.parse(values))
    for mode in advice.sync, advice.async_:
        assert 0 <= mode.goodput <= 1
        assert mode.storage_cost_per_day >= 0
    page = blocks_page("Advice", [("", report(advice))])
    assert not re.search(r"\b(nan|inf)\b", page + advice.model_dump_json())
