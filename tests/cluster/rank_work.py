"""Work for real ranks, which must be able to import it."""


def meet(ballast, group):
    everyone = group.gather((group.rank, group.host, group.first_on_host, group.first_on_machine))
    large = group.broadcast(ballast if group.rank == 0 else b"")
    group.barrier()
    # A large message must not be overtaken by the small one after it.
    group.send((group.rank, "large", large == ballast, large))
    group.send((group.rank, "last", everyone))
