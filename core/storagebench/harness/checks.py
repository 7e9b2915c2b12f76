"""The caveats that an advice has when it takes its speeds from a stored run."""

from storagebench.checks import Check

TOPIC = "Advice"
MEASURED_EXTENT = Check(
    TOPIC,
    "measured-extent",
    "How much was measured",
    "an advice takes speeds from a run, which cannot show that they hold for more data",
    "Measure for long enough to fill the storage's caches.",
    "unchecked",
)
MEASURED_PACED = Check(
    TOPIC,
    "measured-paced",
    "Speeds of a paced run",
    "the measured run served requests on a schedule, so it did not load the storage fully",
    "An objects or checkpointing run measures full speed.",
)
