"""Damaged and odd files give a finding with their path, and never a crash."""

import json
import os
import shutil
from collections import Counter
from random import Random

import pytest
import yaml

from storagebench.submission.exports import write_report
from tests.submission.trees import config, edit, failed_rules, found, metadata, replace, stamp

ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12)
)


def oversize(path):
    replace(path, "")
    os.truncate(path, 1 << 33)


def loop(path):
    path.unlink()
    path.symlink_to(path.name)


def pipe(path):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "truncated": lambda path: replace(path, '{"a": [1, '),
    "empty": lambda path: replace(path, ""),
    "pruned": lambda path: replace(path, "PRUNED BY STAFF\n"),
    "mistyped": lambda path: replace(path, "7"),
    "deep": lambda path: replace(path, "[" * 200_000),
    "alias bomb": lambda path: replace(path, ALIAS_BOMB),
    "binary": lambda path: replace(path, "\0\1\2\3" * 9),
    "oversized": oversize,
    "loop": loop,
    "pipe": pipe,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_required_file_fails_with_its_path(tree, damage):
    files = [
        tree.train / "summary.json",
        config(tree.write),
        tree.read / "dlio_config/overrides.yaml",
        metadata(tree.datagen),
        tree.description,
        tree.kv / "summary.json",
        tree.query / "summary.json",
        tree.image / ".code-hash.json",
        tree.load / ".mlps-code-image",
    ]
    for file in files:
        DAMAGE[damage](file)
    report = tree.check()
    failed_paths = {finding.path for finding in found(report, "fail")}
    assert failed_paths >= {str(file.relative_to(tree.root)) for file in files}
    assert report.rows[2].metrics["read_GiB_per_second"] is None


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_lesser_file_is_named_too(tree, damage):
    files = [
        tree.train / "1_output.json",
        tree.train / "1_per_epoch_stats.json",
        tree.write / "1_per_epoch_stats.json",
        tree.write / "dlio_config/hydra.yaml",
        tree.query / "result_verdict.json",
        tree.load / "summary.json",
        metadata(tree.load),
    ]
    for file in files:
        DAMAGE[damage](file)
    report = tree.check()
    named = {finding.path for finding in found(report, "fail") + found(report, "warning")}
    assert named >= {str(file.relative_to(tree.root)) for file in files}


def test_a_lost_summary_fails_once_and_leaves_its_rules_unchecked(tree):
    (tree.train / "summary.json").unlink()
    report = tree.check(tree.train)
    assert failed_rules(report) == {"2.1.19"}
    unchecked = {
        f.rule for f in found(report, "unchecked") if f.message == "summary.json is missing."
    }
    assert {"3.1.2", "3.3.2", "3.3.6"} <= unchecked


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_report(tree, encoding):
    clean = tree.check()
    for path in (tree.description, config(tree.train), *tree.write.glob("[0s.]*")):
        text = path.read_text().replace("\n", "\r\n")
        path.unlink()
        path.write_bytes(text.encode(encoding))
    assert tree.check() == clean


def test_odd_names_and_links_are_reported_in_every_format(tree, tmp_path):
    for name in (b"caf\xe9", b"new\nline\x1b[31m", b"=cmd()[bold]"):
        shutil.copytree(tree.train, tree.train.parent / os.fsdecode(name))
    (tree.system / "up").symlink_to("..")
    replace(tmp_path / "secret", "Not part of the tree.")
    (tree.kv / ".mlps-code-image").unlink()
    (tree.kv / ".mlps-code-image").symlink_to(tmp_path / "secret")
    report = tree.check()
    names = {finding.path.rpartition("/")[2] for finding in found(report, "fail")}
    assert names >= {"caf\\udce9", "new\\nline\\x1b[31m", "=cmd()[bold]", "up", ".mlps-code-image"}
    for suffix in ("json", "csv", "xlsx", "md", "xml"):
        write_report(report, tmp_path / f"report.{suffix}")
    assert "Not part" not in (tmp_path / "report.json").read_text()


def test_a_folder_that_cannot_be_listed_fails(tree, monkeypatch):
    scandir, closed = os.scandir, str(tree.system / "kv_cache")

    def refusing(path):
        if path == closed:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert "TREE-01" in failed_rules(tree.check())


def test_the_tree_is_not_written_to(tree):
    def state():
        return {path: path.lstat().st_mtime_ns for path in (tree.root, *tree.root.rglob("*"))}

    before = state()
    tree.check()
    assert state() == before


ODD_VALUES = (
    *(
        None,
        True,
        0,
        -1,
        1e308,
        1e-320,
        10**400,
        float("inf"),
        float("nan"),
        "",
        "0",
        "x",
        "\ud800",
    ),
    *(
        "0001-01-01T00:00:00",
        "9999-12-31T23:59:59+09:00",
        "'",
        [],
        [0],
        [[]],
        [None],
        {},
        {"a": {}},
    ),
)


def slots(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from slots(value[key])


@pytest.mark.parametrize("seed", range(10))
def test_no_value_in_any_file_crashes_a_rule(tree, seed):
    random = Random(seed)
    stamp(tree.train)
    skipped = ("output", "hydra", "1_per", "2_per", "3_per", "4_per", "5_per", "6_per", "7_per")
    for path in sorted(tree.root.rglob("*.[jy][sa][om][nl]")):
        if random.random() < 0.4 and not any(word in path.name for word in skipped):
            text = path.read_text()
            data = json.loads(text) if path.suffix == ".json" else yaml.load(text, yaml.CSafeLoader)
            if places := list(slots(data)):
                holder, key = random.choice(places)
                holder[key] = random.choice(ODD_VALUES)
                replace(path, json.dumps(data))
    report = tree.check()
    assert json.loads(report.model_dump_json())["runs"] == 17


def test_each_file_is_read_once(tree, monkeypatch):
    opened, real_open = Counter(), os.open
    monkeypatch.setattr(
        os, "open", lambda path, *how: opened.update([str(path)]) or real_open(path, *how)
    )
    tree.check()
    assert opened[str(tree.train / "summary.json")] == max(opened.values()) == 1


def test_a_host_with_no_cores_leaves_the_comparison_unchecked(tree):
    edit(metadata(tree.train), {"system_info.hosts.#0.cpu.num_cores": "0"})
    assert "3.3.7" in {finding.rule for finding in found(tree.check(tree.train), "unchecked")}
