"""The flags that make a stored run, or a stored series, again."""

from storagebench.errors import Refused
from storagebench.runs.setup.series import PART_LABEL, REPEAT_LABEL, in_series, swept_values
from storagebench.runs.stored.history import Selection


def rerun_flags(selection: Selection) -> dict[str, str | list[str]]:
    """The flags that repeat a run or a series, using its first `spec.toml` as the preset."""
    first = selection.runs[0]
    if first.folder is None or not first.folder.spec_path.is_file():
        raise Refused(f"Run {first.result.id} has no spec.toml to run it from.")
    labels = first.result.labels
    flags: dict[str, str | list[str]] = {"preset": str(first.folder.spec_path)}
    if system := labels.get("system"):
        flags["system-name"] = system
    if len(selection.runs) == 1:
        return flags
    if PART_LABEL in labels or not in_series(labels):
        raise Refused("These runs came from a preset of several.", "Rerun one, or the preset.")
    if REPEAT_LABEL in labels:
        flags["repeat"] = labels[REPEAT_LABEL].partition("/")[2]
    sweep = []
    for flag in swept_values(labels):
        values = dict.fromkeys(swept_values(r.labels).get(flag, "") for r in selection.results)
        one_each = any("," in value for value in values)
        if len(values) > 1:
            sweep += [f"{flag}={v}" for v in (values if one_each else [",".join(values)])]
    return flags | {"sweep": sweep} if sweep else flags
