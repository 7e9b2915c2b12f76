"""The checks of a checkpointing run."""

from storagebench.checks import Check

TOPIC = "Checkpointing"
SCALED = Check(
    TOPIC,
    "scaled",
    "Checkpoint size",
    "checkpoints are not the model's own size",
    "Leave out --checkpoint-size for figures that compare with full-size runs.",
)
MANIFEST = Check(
    TOPIC,
    "manifest",
    "Kept checkpoints",
    "a read-only run skipped a kept run whose manifest it could not read",
    "Write those checkpoints again, or remove their folder.",
)
SHIFT_RESTORE = Check(
    TOPIC,
    "shift-restore",
    "Restore on another host",
    "one host has most ranks, so some read what their own host wrote",
    "Spread the ranks evenly over two or more hosts.",
)
RESTORE_COVERAGE = Check(
    TOPIC,
    "restore-coverage",
    "Completeness of the restore",
    "a resharded restore checked other bytes than its ranks hold",
    "The restore's plan is wrong; please report this fault.",
    "fails",
)
SHARED_PROCESSES = Check(
    TOPIC,
    "shared-processes",
    "Ranks that share a process",
    "a layout has more ranks than there are processes, so they take turns",
    "Give --num-processes a process for each rank.",
)
SHARED_CACHE = Check(
    TOPIC,
    "shared-cache",
    "Reads shared through the page cache",
    "in a buffered restore, ranks served each other through the page cache",
    "Use --io-mode direct to have every request reach the storage.",
)
