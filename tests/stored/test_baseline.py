"""What the regression gate reads from earlier releases: a baseline, and the note of a refusal."""

import shutil
from pathlib import Path

import storagebench
from storagebench.runs.stored.refusals import _note_path

STORED = Path(__file__).parent
(RUN,) = STORED.glob("format1/runs/*")


def test_a_released_run_is_the_same_work_as_its_rerun_until_a_run_is_refused(tmp_path, disk_path):
    def failed():
        judged = storagebench.compare(RUN, "latest", fail_below=1e-9, results_dir=tmp_path)
        return [finding.message for finding in judged.findings if finding.outcome == "fail"]

    storagebench.run_preset(RUN / "spec.toml", target=disk_path, results_dir=tmp_path)
    assert not failed()
    _note_path(tmp_path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(STORED / "gate/refusal.json", _note_path(tmp_path))
    (message,) = failed()
    assert message.endswith("Unknown option: --bogus.")
