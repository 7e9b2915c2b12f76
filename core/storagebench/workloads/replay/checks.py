"""The checks of a replay."""

from storagebench.checks import Check

TOPIC = "Replay"
REPLAY_LAG = Check(
    TOPIC,
    "replay-lag",
    "Keeping the trace's schedule",
    "I/O started over 1 s late, or ended over 1 s and 5% late",
    "The target is too slow for this traffic, unless more --io-threads or --num-processes help. A"
    " lower --trace-speedup shows the pace that it can hold.",
)
IDLE_RANKS = Check(
    TOPIC,
    "idle-ranks",
    "Ranks without keys",
    "the slice has fewer keys than ranks",
    "Use fewer ranks, or a longer slice.",
)
RESIZED_READS = Check(
    TOPIC,
    "resized-reads",
    "Reads of another size",
    "a row reads another size than its key holds",
    "Check the trace, if its reads should be of whole objects.",
)
