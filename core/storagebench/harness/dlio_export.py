"""What every workload's export in the shape of DLIO's output shares."""

import json
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from storagebench.errors import Refused
from storagebench.harness.result import Result
from storagebench.mlperf.dlio import IMITATION_KEY
from storagebench.version import APP_NAME

OTHER_FORMAT = "Export it in another format."


def partial_run_refusal(result: Result) -> Refused:
    message = f"Run {result.id} is {result.status}, and DLIO's files cannot mark a partial run."
    return Refused(message, OTHER_FORMAT)


def origin_mark(result: Result) -> dict[str, Any]:
    """The entry that tells a reader that the file is ours, and not DLIO's."""
    about = {"tool": APP_NAME, "version": result.version, "run": result.id}
    return {IMITATION_KEY: about | {"title": result.plan.title, "notice": result.notice}}


def time_span(result: Result, start_seconds: float, end_seconds: float) -> dict[str, str]:
    """Two times within the run, as DLIO writes them: local, and without a zone."""
    began = datetime.fromisoformat(result.started_at).astimezone().replace(tzinfo=None)
    return {
        key: (began + timedelta(seconds=seconds)).isoformat(timespec="microseconds")
        for key, seconds in (("start", start_seconds), ("end", end_seconds))
    }


def as_json_files(documents: Mapping[str, Any]) -> dict[str, str]:
    return {name: json.dumps(document, indent=4) + "\n" for name, document in documents.items()}
