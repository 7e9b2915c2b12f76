"""`kvcache run --closed` and `--open`: MLPerf's rules on a plan."""

import pytest

from storagebench.errors import BadSetting
from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.presets import load_preset
from tests.product import command


@pytest.fixture
def plan(tmp_path):
    def plan(flags, option=1):
        places = {"cache-dir": str(tmp_path / "kv"), "results-dir": str(tmp_path / "results")}
        return plan_run(*load_preset(f"mlperf-kv-{option}").requests(places | flags)).document

    return plan


def rules(document, outcome):
    return {f.rule for f in document.findings if f.outcome == outcome and f.rule[0].isdigit()}


@pytest.mark.parametrize("option", [1, 2, 3])
def test_the_official_options_pass_closed(plan, option):
    document = plan({"closed": True, "io-threads": 4, "pattern": "mlperf"}, option)
    assert not rules(document, "fail")
    assert rules(document, "pass") >= {"6.3.1.1", "6.3.2.1", "6.3.2.2", "6.4.2", "6.5.1", "6.6.1"}
    assert (rules(document, "warning"), rules(document, "unchecked")) == ({"6.4.1"}, {"6.3.2.1"})
    assert document.mlpstorage_command.startswith("mlpstorage closed kvcache run --hosts ")
    assert "--model" not in document.mlpstorage_command


@pytest.mark.parametrize(
    ("flags", "closed_failures", "open_failures", "open_warnings"),
    [
        ({"num-users": 10}, {"6.3.1.1"}, set(), set()),
        ({"duration": "1m"}, {"6.3.1.1"}, set(), set()),
        ({"seed": 7}, {"6.3.2.1"}, set(), set()),
        ({"enable-autoscaling": True}, {"6.3.2.2"}, set(), {"6.6.2"}),
        ({"enable-rag": True}, {"6.6.1"}, set(), set()),
        ({"max-concurrent-allocs": 3}, {"6.3.1.1"}, set(), {"6.6.2"}),
        ({"folder-layout": "numbered", "reads-per-request": 0}, set(), set(), set()),
        ({"context-scale": 0.5}, {"6.6.1"}, set(), {"6.6.2"}),
        ({"storage-capacity-gb": 1}, {"6.6.1"}, set(), {"6.6.2"}),
        ({"serving-engine": "vllm"}, {"6.4.2", "6.6.1"}, {"6.4.2"}, {"6.6.2"}),
        ({"gpu-mem-gb": 60_000, "num-users": 1}, {"6.3.1.1"}, set(), {"6.3.4.4"}),
    ],
)
def test_each_change_meets_its_rule(plan, flags, closed_failures, open_failures, open_warnings):
    assert rules(plan({"closed": True} | flags), "fail") == closed_failures
    opened = plan({"open": True} | flags)
    assert rules(opened, "fail") == open_failures
    assert rules(opened, "warning") - {"6.4.1"} == open_warnings


def test_the_open_command_repeats_the_run(plan):
    words = plan({"open": True, "num-users": 10, "enable-rag": True, "seed": 7}).mlpstorage_command
    assert "--model llama3.1-8b --num-users 10 --duration 300 --gpu-mem-gb 0 " in words
    assert "--seed 7 --enable-rag --cache-dir" in words


def test_object_storage_needs_a_mount_and_null_is_unchecked(plan):
    assert rules(plan({"closed": True, "cache-dir": "s3://bucket"}), "fail") == {"6.5.1"}
    assert "6.5.1" in rules(plan({"closed": True, "cache-dir": "null://"}), "unchecked")


def test_no_division_no_rules_and_not_both(plan):
    assert not rules(plan({}), "pass")
    with pytest.raises(BadSetting, match="exclude each other"):
        plan({"closed": True, "open": True})


def test_a_broken_rule_refuses_the_run_before_any_io(tmp_path):
    flags = ("--preset", "mlperf-kv-1", "--num-users", 5, "--cache-dir", tmp_path / "kv")
    refused = command("closed", "kvcache", "run", *flags)
    assert refused.code == 2
    assert "6.3.1.1" in refused.stdout + refused.stderr
    assert not (tmp_path / "kv").exists()
