"""The caveats of `checkpointing advise`."""

from storagebench.checks import Check

TOPIC = "Advice"
SAVES_OUTLAST_FAILURES = Check(
    TOPIC,
    "saves-outlast-failures",
    "Range of the formulas",
    "a save, or a restart with its restore, takes longer than the time between failures",
    "Use faster storage or a smaller checkpoint, or check --mtbf and --restart-time.",
)
SPEED_ASSUMED = Check(
    TOPIC,
    "speed-assumed",
    "The storage's speed",
    "the write speed was neither given nor measured",
    "Give --write-speed, or --measured with a checkpointing run.",
)
EXTRAPOLATED = Check(
    TOPIC,
    "checkpoint-extrapolated",
    "The measured run's size",
    "the measured run had smaller checkpoints, or another number of hosts, than the job",
    "Measure full-size checkpoints.",
)
JOB_TOO_SMALL = Check(
    TOPIC,
    "job-too-small",
    "The job's GPUs",
    "a GPU's share of the state exceeds 192 GB, or a node's share of a write speed 50 GB/s",
    "Check --num-gpus.",
)
ONE_CHECKPOINT = Check(
    TOPIC,
    "one-checkpoint",
    "Checkpoints kept",
    "there is room for only the checkpoint that is being written",
    "Use --keep 2 or more.",
)
ASYNC_COSTS = Check(
    TOPIC,
    "async-costs",
    "Costs of asynchronous saves",
    "an advice covers asynchronous saves, whose slowing of training is not modelled",
    "Add the time that training loses to --async-stall.",
    "unchecked",
)
