"""`mlpstorage` spellings, so that its users' command lines work with the program name swapped."""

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
    "-m": ["--model"],
    "-np": ["--num-processes"],
    "-s": ["--hosts"],
    "-cf": ["--checkpoint-folder"],
    "-rd": ["--results-dir"],
    "-cm": ["--client-host-memory-in-gb"],
    "-ncw": ["--num-checkpoints-write"],
    "-ncr": ["--num-checkpoints-read"],
    "-et": ["--exec-type"],
    "-g": ["--accelerator-type"],
    "-ma": ["--max-accelerators"],
    "--num-accelerators": ["--max-accelerators"],
    "-nc": ["--num-client-hosts"],
}

_USE_MLPSTORAGE = "Run it with mlpstorage, then check its results: storagebench-tui validate PATH"
_REFUSED_COMMANDS = {
    ("training", "run"): "Training runs",
    ("training", "datagen"): "Training datasets",
    ("vectordb",): "Vector database runs",
}


def _bare_words_as_flags(tokens: list[str]) -> list[str]:
    match tokens:
        case ["closed" | "open", "training", *rest]:
            # The smallest dataset is the same in both divisions.
            return _bare_words_as_flags(["training", *rest])
        case ["closed" | "open" as division, group, command, *rest]:
            return [*_bare_words_as_flags([group, command, *rest]), f"--{division}"]
        case ["training", model, "datasize" | "datagen" | "run" as command, *rest]:
            return ["training", command, "--model", model, *rest]
        case [group, "run" | "datasize" as command, "file" | "object" as kind, *rest]:
            return [group, command, f"--{kind}", *rest]
    return tokens


def translate(tokens: list[str]) -> list[str]:
    tokens = _bare_words_as_flags(tokens)
    for command, what in _REFUSED_COMMANDS.items():
        if tuple(tokens[: len(command)]) == command:
            raise Refused(f"{what} are not made here.", _USE_MLPSTORAGE)
    translated: list[str] = []
    for token in tokens:
        flag, equals, value = token.partition("=")
        if flag in ("--params", "--param"):
            raise Refused(
                "--params sets DLIO's parameters, and DLIO is not used here.",
                "Use the flags that --help lists, or define a model in a preset.",
            )
        if flag in ALIASES and translated[-1:] != ["--mpi-params"]:
            translated += [*ALIASES[flag], *([value] if equals else [])]
        else:
            translated.append(token)
    return translated
