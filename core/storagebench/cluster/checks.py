"""The checks of a run on several hosts."""

from storagebench.checks import Check

TOPIC = "Clusters"
SHARED_TARGET = Check(
    TOPIC,
    "shared-target",
    "Same target on every host",
    "hosts do not see the same target; the run is refused if ranks read each other's files",
    "Mount the same storage at this path on every host.",
)
HOSTS_ALIKE = Check(
    TOPIC,
    "hosts-alike",
    "Differences between hosts",
    "hosts differ in memory, CPUs, kernel, links or the target's mount",
    "A step lasts as long as its slowest host; use equal ones if you can.",
)
PLACEMENT = Check(
    TOPIC,
    "placement",
    "Placement of ranks",
    "the launcher put other numbers of ranks on the hosts than planned; a warning if only their "
    "order differs",
    "Check --mpi-params, and the launcher's and the scheduler's own settings.",
    "fails",
)
PINNED = Check(
    TOPIC,
    "pinned",
    "Cores for each rank",
    "a binding or a CPU quota leaves a rank fewer cores than both its I/O threads and its host's "
    "cores",
    "Unless that is meant, lift the launcher's binding or the job's CPU limit.",
)
SIMULATED_HOSTS = Check(
    TOPIC,
    "simulated-hosts",
    "Simulated hosts",
    "the hosts are names for this machine",
    "Name real hosts to measure a cluster.",
)
IDLE_HOSTS = Check(
    TOPIC,
    "idle-hosts",
    "Hosts without ranks",
    "there are fewer ranks than hosts",
    "Raise --num-processes.",
)
LAUNCHER = Check(
    TOPIC,
    "launcher",
    "MPI launcher",
    "the launcher is missing, of no known kind, or would refuse to run as root; or a host file "
    "has options that are not passed to it",
    "Install a launcher or name one with --mpi-bin, and give it what it needs with --mpi-params.",
)
WORLD_SIZE = Check(
    TOPIC,
    "world-size",
    "Ranks started by your launcher",
    "your own launcher started another number of ranks than the run needs",
    "Give the launcher and --num-processes the same number.",
    "refuses",
)
