"""Training: the client's share of the score, and reads and writes against fio on the same disk."""

import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import storagebench
from benchmarks.fio import Speed, run_fio
from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from benchmarks.product import phase_speed, run_product
from storagebench.units import MIB

PAIRS = 3
READERS = 4
# Files, and the calls in flight and the size of each when they are written.
DATASETS = {"unet3d": (28, 4, "4m"), "retinanet": (4800, 16, "316k")}
FIO_FILES = ("--thread", "--direct=1", "--openfiles=1", "--file_service_type=sequential")


def measure() -> Iterator[Figure]:
    with scratch_folder() as scratch:
        yield from _without_storage(scratch)
        for model in DATASETS:
            yield _writes(scratch, model)
            yield from _reads(scratch, model)
            shutil.rmtree(scratch / model)


def _without_storage(scratch: Path) -> Iterator[Figure]:
    run = ("training", "run", "--data-dir", "null://", "--epochs", 1)
    result = run_product(scratch, *run, "-m", "retinanet", "-na", 8, "--max-steps", 150)
    method = "150 steps of b200 on null://"
    yield Figure("AU of 8 retinanet accelerators", result["details"]["au_percent"], "%", method, 97)
    files = 50_000_000
    began = time.monotonic()
    storagebench.plan(
        "training-datagen", model="cosmoflow", data_dir=scratch, num_files_train=files
    )
    method = "datagen's plan for cosmoflow, whose every size is drawn"
    yield Figure("Planning 50 million files", time.monotonic() - began, " s", method, at_most=10)
    many = ("-m", "retinanet", "--num-files-train", files, "-na", 4, "--max-steps", 2)
    peak_bytes = run_product(scratch, *run[:-1], 2, *many)["peak_rank_memory_bytes"]
    yield Figure(
        "Memory of an accelerator with 12.5 million files",
        peak_bytes / MIB,
        " MiB",
        "peak over two shuffled epochs; 256 MiB and 16 bytes a file are allowed",
        at_most=256 + 16 * files / 4 / MIB,
    )


def _writes(scratch: Path, model: str) -> Figure:
    """Also leaves a dataset in `scratch`, for the reads."""
    written, (files, threads, block) = scratch / "written", DATASETS[model]
    mean_bytes = 146_800_640 if model == "unet3d" else 316 << 10

    def new_folder() -> Path:
        # ext4 creates files slowly just after many were removed, so only large files make room.
        if model == "unet3d":
            shutil.rmtree(written, ignore_errors=True)
        written.mkdir(exist_ok=True)
        os.sync()
        return Path(tempfile.mkdtemp(dir=written))

    def ours() -> float:
        folder = new_folder()
        flags = ("-m", model, "--data-dir", folder, "--num-files-train", files)
        result = run_product(scratch, "training", "datagen", *flags)
        if not (scratch / model).exists():
            (folder / model).rename(scratch / model)
        return phase_speed(result, "datagen").gib_per_second

    def fio() -> float:
        return run_fio(
            *("--name=write", "--rw=write", f"--directory={new_folder()}", f"--bs={block}"),
            *(f"--numjobs={threads}", f"--nrfiles={files // threads}", *FIO_FILES),
            *(f"--filesize={mean_bytes}", "--create_on_open=1", "--fsync_on_close=1"),
            "--refill_buffers",
        ).gib_per_second

    pairs = alternate(ours, fio, PAIRS)
    shutil.rmtree(written)
    method = "{:.2f} against {:.2f} GiB/s".format(*medians(pairs))
    method += f"; {files} durable files, {threads} calls in flight"
    return ratio_figure(f"{model} datagen against fio", pairs, method, at_least=0.9)


def _reads(scratch: Path, model: str) -> Iterator[Figure]:
    paths, first_batch_seconds = sorted((scratch / model / "train").iterdir()), []
    # With so few large files, batches of seven would leave readers idle at the end.
    batch = 1 if model == "unet3d" else 24

    def ours() -> Speed:
        began = time.time()
        result = run_product(
            scratch,
            *("training", "run", "-m", model, "--data-dir", scratch, "--epochs", 1),
            # Each reader has the files of one fio job and, like it, never waits for another.
            *("--batch-size", batch, "--file-shuffle", "off", "--prefetch-size", 32),
            *("--computation-time", 0, "--read-threads", READERS),
        )
        speed, started = phase_speed(result, "train"), datetime.fromisoformat(result["started_at"])
        first_step_seconds = speed.seconds - result["details"]["epochs"][0]["seconds"]
        setup_seconds = started.timestamp() - began + result["setup_seconds"]
        first_batch_seconds.append(setup_seconds + first_step_seconds)
        return speed

    def share(reader: int) -> list[Path]:
        return [path for at, path in enumerate(paths) if at // batch % READERS == reader]

    # fio reads whole blocks only, so a small file is one read of its whole blocks.
    block = "4m" if model == "unet3d" else "312k"
    job = scratch / "read.fio"
    job.write_text(
        f"[global]\nrw=read\nbs={block}\ninvalidate=0\nthread\ndirect=1\nopenfiles=1\n"
        "file_service_type=sequential\n"
        + "".join(
            f"[reader{at}]\n" + "".join(f"filename={path}\n" for path in share(at))
            for at in range(READERS)
        )
    )
    speeds = alternate(ours, lambda: run_fio("--readonly", str(job)), PAIRS)
    rates = [(one.gib_per_second, other.gib_per_second) for one, other in speeds]
    method = "{:.2f} against {:.2f} GiB/s".format(*medians(rates))
    method += f"; the same {len(paths)} files in the same order, {READERS} readers, no compute time"
    yield ratio_figure(f"{model} reads against fio", rates, method, at_least=0.95)
    if model == "unet3d":
        cpu = statistics.median(one.cpu_seconds_per_gib for one, _ in speeds)
        yield Figure("unet3d CPU per GiB", cpu, " s", "direct I/O, verified", at_most=0.3)
        return
    costs = [
        (a.cpu_seconds / len(paths) * 1e6, b.cpu_seconds / len(paths) * 1e6) for a, b in speeds
    ]
    method = "{:.0f} against {:.0f} us".format(*medians(costs))
    yield ratio_figure("retinanet CPU per file against fio", costs, method, at_most=1.5)
    method = "from starting the command, one retinanet accelerator"
    yield Figure("First batch", statistics.median(first_batch_seconds), " s", method, at_most=3)
