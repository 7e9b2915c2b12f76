"""`presets list|show|profile|save`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter
from pydantic_core import to_json

from storagebench.errors import ExitCode, Refused
from storagebench.formats.tables import printable
from storagebench.runs.setup.options import Flags, RunOptions, resolve_runs
from storagebench.runs.setup.preset_files import (
    Kind,
    TomlDocument,
    find_file,
    list_files,
    user_folder,
)
from storagebench.runs.setup.presets import preset_text, save_user_file
from storagebench.view import Section, Table, Verbatim
from storagebench.workloads import WORKLOADS
from storagebench_tui.cli.completers import preset_or_profile_names
from storagebench_tui.cli.dispatch import dispatch
from storagebench_tui.cli.flags import settings_command
from storagebench_tui.cli.run_command import preset_spec_types, value_in
from storagebench_tui.cli.terminal import Injected, Terminal

KINDS: tuple[Kind, ...] = ("preset", "hardware profile")

app = App(name="presets", help="List, show and save presets and hardware profiles.")


def _entry(name: str, path: Path, kind: Kind) -> dict[str, Any]:
    try:
        description = str(TomlDocument.read(path).values.get("description", ""))
    except Refused as error:
        description = f"Unreadable: {error.message}"
    origin = "yours" if path.parent == user_folder(kind) else "bundled"
    return {
        "name": name,
        "kind": kind,
        "origin": origin,
        "path": str(path),
        "description": description,
    }


def _table(kind: Kind, entries: list[dict[str, Any]]) -> Table:
    rows = [(e["name"], e["origin"], e["description"]) for e in entries if e["kind"] == kind]
    return Table((kind.capitalize(), "From", "Description"), rows, labels=3, unbroken=1)


@app.command(name="list")
def list_presets(*, terminal: Injected) -> int:
    """List presets and hardware profiles."""
    entries = [
        _entry(name, path, kind) for kind in KINDS for name, path in list_files(kind).items()
    ]
    tables = [_table(kind, entries) for kind in KINDS]
    terminal.show(entries, [*tables, Verbatim(f"Your own go in {user_folder()}", "dim")])
    return ExitCode.DONE


@app.command
def show(
    name: Annotated[str, Parameter(completer=preset_or_profile_names)], /, *, terminal: Injected
) -> int:
    """Print a preset or a hardware profile as TOML.

    Parameters
    ----------
    name
        Its name or its file.
    """
    only_a_profile = name.lower() in list_files("hardware profile").keys() - list_files().keys()
    path = find_file(name, "hardware profile" if only_a_profile else "preset")
    return _print(TomlDocument.read(path), terminal)


def _print(document: TomlDocument, terminal: Terminal) -> int:
    if terminal.json:
        terminal.write(to_json(document.values, inf_nan_mode="strings").decode() + "\n")
    else:
        terminal.write(printable(document.text))
    return ExitCode.DONE


@app.command
def profile(*, terminal: Injected) -> int:
    """Print a hardware profile of this machine, to save and give to --hardware."""
    from storagebench.runs.setup.hardware import profile_of_this_machine

    return _print(TomlDocument.parse(profile_of_this_machine(), "this machine"), terminal)


@app.command
def save(
    name: str,
    /,
    *words: Annotated[str, Parameter(allow_leading_hyphen=True)],
    description: str = "",
    force: Annotated[bool, Parameter(negative=())] = False,
    terminal: Injected,
) -> int:
    """Save a command line as a preset: presets save mine checkpointing run --model llama3-70b

    Parameters
    ----------
    name
        What to call it.
    words
        A run command with its flags, or --preset NAME with flags.
    description
        Shown when presets are listed.
    force
        Replace a preset of yours that has this name.
    """

    def store(workload: str | None, flags: Flags, terminal: Terminal) -> int:
        options, requests = resolve_runs(flags, workload)
        options.refuse_changed(
            *RunOptions.model_fields.keys() - {"preset", "hardware", "unset", "target"},
            reason="in a preset; give it when you run the preset",
        )
        path = save_user_file(name, preset_text(requests, description), overwrite=force)
        lines = (f"Saved {path}", f"Run it with: storagebench-tui --preset {path.stem}")
        terminal.show({"name": path.stem, "path": str(path)}, [Section([*map(Verbatim, lines)])])
        return ExitCode.DONE

    entry = next((e for e in WORKLOADS.values() if words[:2] == e.command), None)
    tokens = list(words[2:] if entry else words)
    if entry is None and value_in(tokens, "--preset") is None:
        remedy = "After the name, give a command such as checkpointing run, or --preset NAME."
        raise Refused("There is no run to save.", remedy)
    command = settings_command(
        lambda flags, terminal: store(entry.name if entry else None, flags, terminal),
        [RunOptions, *([entry.spec_type] if entry else preset_spec_types(tokens))],
        "Save a preset.",
        positional=entry.positional if entry else (),
    )
    return dispatch(App(default_command=command), tokens, terminal)
