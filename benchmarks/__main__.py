"""`python -m benchmarks [SUBJECT ...]` prints a Markdown table per subject; exit 1 on a miss."""

import importlib
import pkgutil
import sys

import benchmarks
from benchmarks.harness import Figure

PREFIX = "bench_"
HEADER = "| Figure | Measured | Target | Reference's spread | Method |\n|---|---|---|---|---|"
MARKS = {"met": "", "tie": " (off target, within the spread)", "missed": " **missed**"}


def table_row(figure: Figure) -> str:
    bounds = (("at least", figure.at_least), ("at most", figure.at_most))
    target = ", ".join(f"{word} {at:.4g}{figure.unit}" for word, at in bounds if at is not None)
    digits = f"{figure.value:,.0f}" if abs(figure.value) >= 100 else f"{figure.value:.3g}"
    value = digits + figure.unit + MARKS[figure.verdict]
    spread = "{:.2f}-{:.2f}x".format(*figure.spread) if figure.spread else "-"
    return f"| {figure.name} | {value} | {target or '-'} | {spread} | {figure.method} |"


def main(wanted: list[str]) -> int:
    modules = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    subjects = [name.removeprefix(PREFIX) for name in modules if name.startswith(PREFIX)]
    if unknown := set(wanted) - set(subjects):
        print(f"No benchmark {min(unknown)}. Choose from {', '.join(subjects)}.", file=sys.stderr)
        return 2
    missed = False
    for subject in wanted or subjects:
        print(f"\n### {subject}\n\n{HEADER}")
        for figure in importlib.import_module(f"benchmarks.{PREFIX}{subject}").measure():
            print(table_row(figure), flush=True)
            missed |= figure.verdict == "missed"
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
