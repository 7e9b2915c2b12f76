import shlex
from itertools import pairwise

import pytest

from storagebench.runs.setup.planning import plan_run
from storagebench.runs.setup.presets import Preset
from storagebench.storage.location import Location
from storagebench.workloads.checkpoint.compliance import PlannedCommand
from tests.product import command, outcomes


def plan(**settings):
    flags = {name.replace("_", "-"): value for name, value in settings.items()}
    (request,) = Preset.of_workload("checkpointing").requests(
        {"checkpoint-folder": "null://"} | flags
    )
    return plan_run(request).document


def failed_rules(document):
    return {f.rule for f in document.findings if f.outcome == "fail" and f.rule[0].isdigit()}


@pytest.mark.parametrize(
    ("settings", "failures"),
    [
        ({"closed": True}, set()),
        ({"closed": True, "num_processes": 16}, {"4.6.1"}),
        ({"closed": True, "num_processes": 2}, {"4.3.5", "4.6.1", "4.6.2"}),
        ({"closed": True, "model": "llama3-70b", "num_processes": 8}, {"4.3.5", "4.6.1"}),
        ({"closed": True, "model": "llama3-70b", "num_processes": 8, "edition": "v2.0"}, set()),
        ({"closed": True, "num_checkpoints_write": 11}, {"4.7.1"}),
        ({"open": True, "num_processes": 16, "num_checkpoints_write": 11}, set()),
        ({"open": True, "model": "llama3-405b", "num_processes": 16}, {"4.3.5", "4.6.4"}),
    ],
)
def test_the_rules_judge_the_plan(settings, failures):
    assert failed_rules(plan(**settings)) == failures


def test_a_redefined_model_is_not_mlperfs():
    shape = {"num-layers": 2, "hidden-size": 64, "ffn-hidden-size": 64, "data-parallel": 8}
    model = {"name": "llama3-8b", "num-attention-heads": 2, "num-kv-heads": 2, **shape}
    assert failed_rules(plan(closed=True, model=model)) == {"4.3.3"}


def test_half_a_result_and_a_shortened_rehearsal_only_warn():
    document = plan(closed=True, num_checkpoints_read=0, checkpoint_size="64MiB")
    assert outcomes(document, "4.7.1") == outcomes(document, "4.6.3") == {"warning"}
    assert outcomes(document, "4.3.2") == {"unchecked"}
    assert failed_rules(document) == set()


def test_without_a_division_no_rule_applies():
    document = plan(num_processes=2)
    assert failed_rules(document) == set() and "rehearsal" not in " ".join(document.summary)


@pytest.mark.parametrize(
    ("edition", "start", "last"),
    [
        ("v3.0", "mlpstorage closed checkpointing run file", "SYSTEM_NAME"),
        ("v2.0", "mlpstorage checkpointing run", "--closed"),
    ],
)
def test_the_plan_gives_the_official_command(tmp_path, edition, start, last):
    folder = str(tmp_path / "my data; $x")
    document = plan(
        closed=True, edition=edition, checkpoint_folder=folder, client_host_memory_in_gb=512
    )
    shown = "\n".join(document.summary).partition("needs MLCommons' own tool:\n")[2]
    words = shlex.split(document.mlpstorage_command)
    assert shown.startswith(start) and shlex.split(shown.replace("\\\n", "")) == words
    flags = dict(pairwise(words))
    assert (flags["--checkpoint-folder"], flags["--num-processes"]) == (folder, "8")
    assert (flags["--client-host-memory-in-gb"], words[-1]) == ("512", last)


@pytest.mark.parametrize(
    ("memory_gib", "counts"), [(16, [("10", "10")]), (512, [("10", "0"), ("0", "10")])]
)
def test_the_command_is_split_where_the_caches_must_be_cleared(memory_gib, counts):
    document = plan(closed=True, client_host_memory_in_gb=memory_gib)
    commands = document.mlpstorage_command.split(" && CLEAR_CACHES_ON_EVERY_HOST && ")
    flags = [dict(pairwise(shlex.split(line))) for line in commands]
    assert [(f["--num-checkpoints-write"], f["--num-checkpoints-read"]) for f in flags] == counts


@pytest.mark.parametrize("target", ["s3://bucket/x", "az://account/container", "gs://bucket/x"])
def test_every_object_store_gets_the_object_command(target):
    # Only the location is swapped, so that no store is contacted.
    (request,) = Preset.of_workload("checkpointing").requests(
        {"checkpoint-folder": "null://", "closed": True}
    )
    planned = PlannedCommand(plan_run(request).plan)
    planned.location = Location.parse(target)
    words = shlex.split(" ".join(planned.mlpstorage_command(planned.counts)))
    assert (words[4], dict(pairwise(words))["--checkpoint-folder"]) == ("object", target)


def test_a_wrong_process_count_is_refused_before_any_io(tmp_path):
    outcome = command(
        *("closed", "checkpointing", "run", "--num-processes", 9, "--checkpoint-size", "1MiB"),
        *("--checkpoint-folder", tmp_path / "data", "--results-dir", tmp_path / "results"),
    )
    assert outcome.code == 2
    assert "Rule 4.6.1" in outcome.stderr and "--num-processes 8" in outcome.stderr
    assert list(tmp_path.iterdir()) == []
