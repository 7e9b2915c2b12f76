"""The checks that apply to every run."""

from storagebench.checks import Check

TOPIC = "Any run"
VERIFICATION = Check(
    TOPIC,
    "verification",
    "Data read back",
    "data read back differs from what was written; the run ends with exit 3",
    "Check the storage and the path to it for corruption.",
    "fails",
)
PLANNED_BYTES = Check(
    TOPIC,
    "planned-bytes",
    "Bytes moved as planned",
    "a phase moved other bytes than its plan gave",
    "Rates use the bytes really moved; please report this fault.",
    "fails",
)
DAMAGED_LOG = Check(
    TOPIC,
    "damaged-log",
    "Event log",
    "the result was rebuilt from an event log with unreadable lines",
    "Repeat the run, or restore its folder.",
    "fails",
)
CACHED_READS = Check(
    TOPIC,
    "cached-reads",
    "Reads from the page cache",
    "over 1% of the bytes read were in the page cache",
    "That share of the read rate is memory's; use a target whose files can be evicted.",
)
SERVER_CACHES = Check(
    TOPIC,
    "server-caches",
    "Caches beyond this host",
    "anything was read, as such caches cannot be probed",
    "Read more data than those caches hold.",
    "unchecked",
)
DEVICE_COUNTERS = Check(
    TOPIC,
    "device-counters",
    "Bytes counted by the device",
    "the target's block device counted over 2% less than we did, or over 2% plus 4 MiB more",
    "Other programs, read-ahead or metadata used it too; repeat on an idle device.",
)
CLIENT_BOUND = Check(
    TOPIC,
    "client-bound",
    "Load on the client",
    "data wait is over 10% of a phase, or over 85% of the CPU was in use: of the ranks' cores or "
    "their container's quota, of one core a rank where requests average under 1 MiB, of the cores"
    " that ranks are bound to, or of the hosts, by any program",
    "The storage may be faster than shown; add ranks, cores or hosts, or end other programs.",
)
TOO_SHORT = Check(
    TOPIC,
    "too-short",
    "Length of the run",
    "a phase lasted under 30 s",
    "Under 30 s, burst credit and a drive's own cache flatter it; run longer.",
)
UNSTEADY = Check(
    TOPIC,
    "unsteady",
    "Steadiness of the rate",
    "the rates of three or more steps vary by over 15% of their mean, or a long phase's halves "
    "differ by over 25%",
    "Run for longer, and check what else uses the storage.",
)
STRAGGLERS = Check(
    TOPIC,
    "stragglers",
    "Slow ranks",
    "the last rank took over 1.5 times as long as the others for its bytes and, in a paced phase,"
    " over 1.5 times the planned time",
    "Every step waits for it; check that host and its path to the storage.",
)
FEW_SAMPLES = Check(
    TOPIC,
    "few-samples",
    "Number of latency samples",
    "a tier has too few latency samples for p99",
    "Percentiles without enough samples are left out; run longer.",
)
MEMORY = Check(
    TOPIC,
    "memory",
    "Memory on each host",
    "a host, or the container or job on it, has too little",
    "Lower --num-processes or --num-buffers.",
    "refuses",
)
RESULTS_ACCESS = Check(
    TOPIC,
    "results-access",
    "Access to the results folder",
    "`--results-dir` cannot be written",
    "Choose another --results-dir.",
    "refuses",
)
RESULTS_ON_TARGET = Check(
    TOPIC,
    "results-on-target",
    "Place of the results",
    "the run folder is on the file system under test",
    "Put --results-dir on another one.",
)
