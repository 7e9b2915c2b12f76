"""Work for real ranks, which must be able to import it."""

import time


def meet(ballast, group):
    everyone = group.gather((group.rank, group.host, group.first_on_host, group.first_on_machine))
    large = group.broadcast(ballast if group.rank == 0 else b"")
    if group.rank == 0:
        time.sleep(1)
    cpu_before, clock_before = time.process_time(), time.monotonic()
    group.barrier()
    waited = (time.process_time() - cpu_before, time.monotonic() - clock_before)
    # A large message must not be overtaken by the small one after it.
    group.send((group.rank, "large", large == ballast, large))
    group.send((group.rank, "last", everyone, waited))
