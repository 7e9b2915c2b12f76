"""The checks of a run's target."""

from storagebench.checks import Check

TOPIC = "Any run's target"
SPACE = Check(
    TOPIC,
    "space",
    "Free space",
    "the target has too little free",
    "Free some space, choose another --target, or make the run smaller.",
    "refuses",
)
TARGET_ACCESS = Check(
    TOPIC,
    "target-access",
    "Access to the target",
    "the target cannot be written",
    "Choose another --target.",
    "refuses",
)
NEW_TARGET = Check(
    TOPIC,
    "new-target",
    "New target folder",
    "the target folder does not exist and is created, unless it is the default folder",
    "If you meant other storage, check the path and that it is mounted.",
)
TARGET_IN_MEMORY = Check(
    TOPIC,
    "target-in-memory",
    "Target in memory",
    "the target is tmpfs or ramfs",
    "Choose a --target on the storage that you want to measure.",
)
IO_MODE = Check(
    TOPIC,
    "io-mode",
    "Direct I/O",
    "direct I/O was refused and buffered I/O used",
    "Compare this run only with other buffered runs.",
)
CHUNK_SIZE = Check(
    TOPIC,
    "chunk-size",
    "Chunk size",
    "`--chunk-size` was rounded up to a whole block",
    "Give a multiple of the block size.",
)
LEFTOVERS = Check(
    TOPIC,
    "leftovers",
    "Removal of the run's data",
    "data or unfinished uploads of the run may be left",
    "Once the target is back, use: storagebench-tui runs clean",
)
