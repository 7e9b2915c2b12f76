"""Work for the ranks of a benchmark, which must be able to import it."""

import time

from storagebench.cluster.group import Group

WAIT_SECONDS = 2


def wait_at_a_barrier(group: Group) -> None:
    """Each rank but the first, which comes late, sends the share of a core that waiting took."""
    group.barrier()
    if group.rank == 0:
        time.sleep(WAIT_SECONDS)
    cpu_before, clock_before = time.process_time(), time.monotonic()
    group.barrier()
    if group.rank:
        group.send((time.process_time() - cpu_before) / (time.monotonic() - clock_before))
