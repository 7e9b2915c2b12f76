"""`runs clean`: list what runs kept or left behind, ask, and remove it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from storagebench.errors import ExitCode
from storagebench.runs.setup.options import Flags
from storagebench.runs.setup.request import batch_id, existing_results_dir
from storagebench.settings import FilePath, Repeated, Unit, flag_name
from storagebench.storage.settings import ObjectStoreSettings, StoreSettings
from storagebench_tui.cli.flags import settings_command
from storagebench_tui.cli.terminal import Terminal

if TYPE_CHECKING:
    from storagebench.runs.stored.leftovers import CleanupScan, Place

# Of the object store's settings, those that only shape a run's I/O.
_IDLE_FLAGS = ("endpoint-spread", "part-size", "sign-payload", "skip-preflight")


class CleanOptions(ObjectStoreSettings):
    section = "Clean-up"

    names: Annotated[Repeated, Unit("RUN|LOCATION")] = Field(
        default=(),
        description="Runs, or locations to search: a folder or s3://bucket/prefix. "
        "Every stored run unless given.",
    )
    yes: bool = Field(default=False, description="Remove without asking.")
    dry_run: bool = Field(default=False, description="Only list.")
    ended: Annotated[Repeated, Unit("ID")] = Field(
        default=(), description="Another host's run that you know to have ended; may be repeated."
    )
    results_dir: FilePath | None = Field(
        default=None, description="The folder of runs; your data folder unless given."
    )


def clean_command() -> Callable[..., int]:
    summary = "List the data that runs kept or left behind; remove it once you agree. Results stay."
    return settings_command(_clean, [CleanOptions], summary, positional=["names"], omit=_IDLE_FLAGS)


def _clean(flags: Flags, terminal: Terminal) -> int:
    from storagebench.runs.stored.leftovers import Cleaner
    from storagebench_tui.report.history import leftovers_blocks

    options = CleanOptions.parse(flags)
    if options.dry_run:
        options.refuse_changed("yes", reason="with --dry-run")
    results_dir = existing_results_dir(options.results_dir)
    cleaner = Cleaner([results_dir], options.ended)
    survey = cleaner.scan(_places(options, results_dir))
    asks = bool(survey.removable) and terminal.interactive and not (options.yes or options.dry_run)
    agreed = options.yes or (asks and _ask(survey, terminal))
    if agreed:
        survey = cleaner.remove(survey)
    if agreed or not asks:
        document = {"data": [left.document() for left in survey.leftovers], "errors": survey.faults}
        terminal.show(document, leftovers_blocks(survey))
    if survey.removable:
        terminal.err.print("Nothing was removed." + ("" if asks else " To remove it, use --yes."))
    return ExitCode.COULD_NOT_FINISH if survey.faults else ExitCode.DONE


def _ask(survey: "CleanupScan", terminal: Terminal) -> bool:
    from storagebench_tui.report.history import leftover_size, leftovers_blocks

    terminal.report(leftovers_blocks(survey))
    with suppress(EOFError):
        answer = input(f"\nRemove {leftover_size(survey.removable)}? [y/N] ")
        return answer.strip().lower() in ("y", "yes")
    return False


def _places(options: CleanOptions, results_dir: Path) -> "list[Place]":
    from storagebench.runs.stored.history import find_folders, is_run_folder, list_folders
    from storagebench.runs.stored.leftovers import named_place, places_of

    access = {name: getattr(options, name) for name in ObjectStoreSettings.model_fields}
    settings = StoreSettings.parse({flag_name(name): value for name, value in access.items()})
    named, folders = [], [] if options.names else list_folders([results_dir])
    for name in options.names:
        path = Path(os.path.expanduser(name))
        is_place = bool(name) and (os.path.isdir(path) or os.sep in name)
        if "://" in name or (is_place and not (is_run_folder(path) or batch_id(path.name))):
            named.append(named_place(name, settings))
        else:
            folders += find_folders(name, [results_dir])
    if not any(place.location.kind.is_remote for place in named):
        options.refuse_changed(*access, reason="without an s3:// location to search")
    return [*named, *places_of(folders)]
