"""`mlpstorage`'s commands and flags: each is translated, accepted, or refused with a reason."""

from collections.abc import Iterator

from storagebench.errors import Refused

ALIASES = {
    "--what-if": ["--dry-run"],
    "--loops": ["--repeat"],
    "--trials": ["--repeat"],
    "--inter-option-delay": ["--time-between-runs"],
    "--o-direct": ["--io-mode", "direct"],
    "--file": ["--target-kind", "file"],
    "--object": ["--target-kind", "object"],
    "--systemname": ["--system-name"],
    "--param": ["--params"],
    "--num-processes-per-client": ["--npernode"],
    "-aip": ["--allow-invalid-params"],
    "-at": ["--accelerator-type"],
    "-c": ["--config-file"],
    "-cf": ["--checkpoint-folder"],
    "-cm": ["--client-host-memory-in-gb"],
    "-d": ["--duration"],
    "-dd": ["--data-dir"],
    "-dp": ["--dlio-bin-path"],
    "-et": ["--exec-type"],
    "-g": ["--accelerator-type"],
    "-m": ["--model"],
    "-ma": ["--max-accelerators"],
    "-na": ["--num-accelerators"],
    "-nc": ["--num-client-hosts"],
    "-ncr": ["--num-checkpoints-read"],
    "-ncw": ["--num-checkpoints-write"],
    "-np": ["--num-processes"],
    "-nu": ["--num-users"],
    "-p": ["--params"],
    "-rd": ["--results-dir"],
    "-s": ["--hosts"],
    "-sn": ["--system-name"],
    "-u": ["--ssh-username"],
}
_SWITCHES = ("--what-if", "--o-direct", "--file", "--object")

# These only steer mlpstorage's log, and run.log has one level. By flag: whether it takes a value.
LOGGING_FLAGS = {
    "--debug": False,
    "--quiet": False,
    "--stream-log-level": True,
    "--color": True,
}

_LEAVE_OUT = "Leave it out."
# The reason and the remedy, for a command that lacks one of these flags.
_REFUSED_FLAGS = {
    ("--params", "--dlio-bin-path"): (
        "DLIO is not used here",
        "Use the flags that --help lists, or define a model in a preset.",
    ),
    ("--kvcache-bin-path",): ("kv-cache.py is not used here", _LEAVE_OUT),
    ("--config-file",): (
        "saved settings are TOML presets here",
        "Make one with presets save, and give it as --preset.",
    ),
    ("--allow-invalid-params",): (
        "MLPerf's rules apply only when --closed or --open asks for them",
        "Leave out both this flag and the division.",
    ),
    ("--skip-validation", "--skip-ssh-check"): (
        "only what the run itself needs is checked before it",
        _LEAVE_OUT,
    ),
    ("--skip-fs-separation-gate",): (
        "results on the file system under test are a warning, which stops no run",
        _LEAVE_OUT,
    ),
    ("--verify-lockfile",): ("there is no lockfile of mlpstorage's packages here", _LEAVE_OUT),
    ("--skip-timeseries", "--timeseries-interval", "--max-timeseries-samples"): (
        "results are computed from samples taken twice a second",
        _LEAVE_OUT,
    ),
    ("--ssh-username",): ("the launcher logs in", "Give --hosts as USER@HOST."),
    ("--npernode",): (
        "ranks are counted over all hosts",
        "Give --num-processes, or each host's share as --hosts HOST:SLOTS.",
    ),
    ("--checkpoint-subset",): ("--num-processes alone makes a run a subset", _LEAVE_OUT),
    ("--drop-caches-timeout-seconds",): ("files are evicted one by one, without sudo", _LEAVE_OUT),
    (
        *("--accelerator-type", "--max-accelerators", "--num-accelerators"),
        *("--num-client-hosts", "--data-dir"),
    ): (
        "only training uses it here",
        _LEAVE_OUT,
    ),
    ("--closed", "--open"): (
        "only checkpointing, training and KV-cache runs have a rehearsal of MLPerf's rules",
        "Leave out the division.",
    ),
    ("--csv", "--skip-output-file"): (
        "validate writes only the files that --output names",
        "For a CSV file, give --output FILE.csv.",
    ),
    ("--submitters",): ("validate checks the folder that it is given", "Name the submitter's."),
    ("--reference-checksum",): ("code is checked against its own recorded hash", _LEAVE_OUT),
    ("--mode", "--benchmark", "--status"): (
        "runs are found by words",
        "Try runs list checkpointing failed.",
    ),
}
# mlpstorage's datasize commands take all of these.
_FLAGS_OF_RUNS = (
    *("--exec-type", "--mpi-bin", "--mpi-btl", "--mpi-params", "--oversubscribe"),
    *("--allow-run-as-root", "--cache-dir", "--checkpoint-folder", "--target-kind"),
    *("--results-dir", "--system-name", "--repeat", "--dry-run", "--closed", "--open"),
)
_NOT_OF_EVERY_TRAINING_COMMAND = {
    "--checkpoint-folder": ("training writes no checkpoints here", "Use checkpointing run."),
    "--max-accelerators": ("only datasize takes it", "For a run, give --num-accelerators."),
    **dict.fromkeys(
        ("--accelerator-type", "--num-accelerators", "--num-client-hosts"),
        ("a dataset is the same for every accelerator and host", _LEAVE_OUT),
    ),
}

_USE_MLPSTORAGE = "Run it with mlpstorage, then check its results: storagebench-tui validate PATH"
_SUBMISSIONS = "Submissions are put together by mlpstorage.", "Check one with validate PATH."
_REFUSED_COMMANDS = {
    ("vectordb",): ("Vector database runs are not made here.", _USE_MLPSTORAGE),
    ("reports",): ("mlpstorage's reports are not made here.", "Use validate PATH --output FILE."),
    ("history",): ("The history is a list of runs here.", "Use runs list."),
    ("rules-coverage",): ("The rules command lists what is checked.", "Use rules."),
    ("lockfile",): ("Lockfiles pin mlpstorage's own packages.", "Run it with mlpstorage."),
    ("init",): ("A results folder needs no setting up here.", "Give any as --results-dir."),
    ("config",): ("Saved settings are presets here.", "Use presets list."),
    ("status",): _SUBMISSIONS,
    ("submit",): _SUBMISSIONS,
}


def attach_launcher_flags(tokens: list[str]) -> list[str]:
    """Join `--mpi-params` to its value, which looks like a flag and may be spelled like ours."""
    attached: list[str] = []
    for token in tokens:
        if attached[-1:] == ["--mpi-params"]:
            attached[-1] += f"={token}"
        else:
            attached.append(token)
    return attached


def translate(tokens: list[str]) -> list[str]:
    """The command line in our own spelling."""
    tokens = _bare_words_as_flags(list(_flags_translated(tokens)))
    for command, explanation in _REFUSED_COMMANDS.items():
        if tuple(tokens[: len(command)]) == command:
            raise Refused(*explanation)
    return tokens


def refusal_of(flag: str, tokens: list[str]) -> Refused | None:
    """Why the command in `tokens` lacks this flag, if it is one of mlpstorage's."""
    if tokens[1:2] == ["datasize"] and flag in _FLAGS_OF_RUNS:
        reason = "datasize starts no run and records nothing"
        return Refused(f"{flag} has no effect: {reason}.", _LEAVE_OUT)
    if tokens[:1] == ["training"] and flag in _NOT_OF_EVERY_TRAINING_COMMAND:
        reason, remedy = _NOT_OF_EVERY_TRAINING_COMMAND[flag]
        return Refused(f"{flag} has no effect: {reason}.", remedy)
    for flags, (reason, remedy) in _REFUSED_FLAGS.items():
        if flag in flags:
            return Refused(f"{flag} has no effect: {reason}.", remedy)
    return None


def _flags_translated(tokens: list[str]) -> Iterator[str]:
    rest = iter(tokens)
    previous = None
    for token in rest:
        flag, equals, value = token.partition("=")
        if token == "--":
            yield from (token, *rest)
        elif flag in LOGGING_FLAGS:
            if LOGGING_FLAGS[flag] and not equals and next(rest, "-").startswith("-"):
                raise Refused(f"{flag} needs a value.", "Give it one, or leave it out.")
        elif token == "--object=s3":
            yield from ALIASES[flag]
        elif equals and flag in _SWITCHES:
            raise Refused(f"{flag} takes no value.", f"Give {flag} alone, or leave it out.")
        elif flag in ALIASES:
            yield from (*ALIASES[flag], *([value] if equals else []))
        elif (previous, token) != ("--object", "s3"):
            yield token
        previous = token


def _bare_words_as_flags(tokens: list[str]) -> list[str]:
    match tokens:
        case ["version"]:
            return ["--version"]
        case ["whatif", *rest]:
            return _bare_words_as_flags(rest)
        case ["closed" | "open", "training" | "kvcache", *rest] if "datasize" in rest[:2]:
            # These sizes are the same in both divisions.
            return _bare_words_as_flags(tokens[1:])
        case ["closed" | "open" as division, group, command, *rest]:
            return [*_bare_words_as_flags([group, command, *rest]), f"--{division}"]
        case ["training", model, "datasize" | "datagen" | "run" | "configview" as command, *rest]:
            line = _bare_words_as_flags(["training", command, *rest])
            return [*line[:2], "--model", model, *line[2:]]
        case [group, "configview", *rest]:
            return _bare_words_as_flags([group, "run", *rest, "--dry-run"])
        case ["training", "datasize", *rest] if "--num-accelerators" in rest:
            return [word.replace("--num-accelerators", "--max-accelerators") for word in tokens]
        case [group, "run" | "datasize" | "datagen" as command, "file" | "object" as kind, *rest]:
            return [group, command, "--target-kind", kind, *rest]
    return tokens
