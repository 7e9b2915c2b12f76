"""Submission trees for tests: a valid one, and small ways to break it."""

import json
import os
import shutil
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import yaml

from storagebench.mlperf.editions import Division, Edition
from storagebench.submission.check import check_submission
from storagebench.submission.example.runs import write_files
from storagebench.submission.example.submission import SUBMITTER, start_system

REMOVE = object()
SYSTEM = "array"
SOLUTION = "system_under_test.solution"


def edit(path, changes):
    """Sets or removes dotted keys. The file is replaced, as it may be a link to a shared copy."""
    is_yaml = path.suffix == ".yaml"
    data = (yaml.safe_load if is_yaml else json.loads)(path.read_text())
    for dotted, value in changes.items():
        *parents, last = (int(key[1:]) if key[0] == "#" else key for key in dotted.split("."))
        level = data
        for key in parents:
            level = level[key] if isinstance(level, list) else level.setdefault(key, {})
        if value is REMOVE:
            del level[last]
        else:
            level[last] = value
    replace(path, data)


def replace(path, content):
    path.unlink(missing_ok=True)
    write_files(path.parent, {path.name: content})


def substitute(path, old, new):
    assert old in path.read_text()
    replace(path, path.read_text().replace(old, new))


def metadata(run):
    return next(run.glob("*_metadata.json"))


def config(run):
    return run / "dlio_config/config.yaml"


def override(run, key, value):
    path = run / "dlio_config/overrides.yaml"
    replace(path, [*yaml.safe_load(path.read_text()), f"++workload.{key}={value}"])
    edit(config(run), {f"workload.{key}": value})


def summary(run, changes):
    edit(run / "summary.json", changes)


def kv_rank(tree):
    return next((tree.kv / "option_1/trial_0/rank_0").iterdir())


def checkpoints(tree, *counts, pause_seconds=0, model="llama3-8b", **options):
    writer = tree.rewrite("checkpointing")
    for writes, reads in counts:
        writer.checkpointing(model, writes, reads, **options)
        writer.clock += timedelta(seconds=pause_seconds)


def stamp(run, **changes):
    is_training = "training" in run.parts[-4:]
    provenance = {
        "rules_edition": "3.0",
        "tool": {"code_image": (run / ".mlps-code-image").read_text().strip()},
        "core_config": {"hash": "0d3ad0dec188becd" if is_training else "68df04b7240e3fb0"},
        "dlio": {"commit": "edaf4bb3d6343ef2fb6b9f6dbafa6102032ae8bf"},
    }
    replace(run / "provenance.json", provenance | changes)


@dataclass
class Tree:
    root: Path
    edition: Edition = Edition.V3
    division: Division = Division.CLOSED

    @classmethod
    def empty(cls, parent, edition=Edition.V3, division=Division.CLOSED):
        """A described system with no results yet, and the writer of its runs."""
        tree = cls(parent / SUBMITTER, edition, division)
        return tree, start_system(tree.root, SYSTEM, edition, division)

    @classmethod
    def valid(cls, parent, edition=Edition.V3, division=Division.CLOSED):
        tree, writer = cls.empty(parent, edition, division)
        writer.training("unet3d", hosts=2)
        writer.checkpointing("llama3-8b", 10, 0)
        writer.checkpointing("llama3-8b", 0, 10)
        if edition is Edition.V3:
            writer.kv_cache()
            writer.vector_database()
        return tree

    def copy(self, parent):
        shutil.copytree(self.root, parent / SUBMITTER, copy_function=os.link)
        return Tree(parent / SUBMITTER, self.edition, self.division)

    def rewrite(self, workload):
        """Removes a workload's folder, and returns a writer to make it anew."""
        shutil.rmtree(self.system / workload)
        writer = start_system(self.root.parent / "scratch", SYSTEM, self.edition, self.division)
        writer.system = self.system
        return writer

    def check(self, path=None, **options):
        report = check_submission(path or self.root, **options)
        assert report.checker_faults == 0, [f for f in report.findings if "itself" in f.message]
        return report

    def runs(self, place):
        return sorted((self.system / place).glob("2*"))

    submitter = property(lambda self: self.root / self.division / SUBMITTER)
    system = property(lambda self: self.submitter / "results" / SYSTEM)
    description = property(lambda self: self.submitter / "systems" / f"{SYSTEM}.yaml")
    pool = property(lambda self: self.root / SUBMITTER)
    image = property(lambda self: next(self.pool.glob("code-*")))
    datasize = property(lambda self: self.runs("training/unet3d/datasize")[0])
    datagen = property(lambda self: self.runs("training/unet3d/datagen")[0])
    train = property(lambda self: self.runs("training/unet3d/run")[2])
    write = property(lambda self: self.runs("checkpointing/llama3-8b")[0])
    read = property(lambda self: self.runs("checkpointing/llama3-8b")[1])
    kv = property(lambda self: self.runs("kv_cache/llama3.1-8b/run")[0])
    load = property(lambda self: self.runs("vector_database/milvus/DISKANN/datagen")[0])
    query = property(lambda self: self.runs("vector_database/milvus/DISKANN/run")[0])


def outcomes(report, number):
    return {finding.outcome.value for finding in report.findings if finding.rule == number}


def found(report, outcome):
    return [finding for finding in report.findings if finding.outcome == outcome]


def failed_rules(report):
    return {finding.rule for finding in found(report, "fail")}
