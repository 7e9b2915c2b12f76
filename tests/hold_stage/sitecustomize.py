"""On PYTHONPATH, this keeps each rank in the stage that HOLD_STAGE names until the run is stopped.

Some stages pass too quickly for a test to press Ctrl-C in them.
"""

import os
import sys
from contextlib import contextmanager

if any(word.endswith(("local_rank", "mpi_rank")) for word in sys.orig_argv):
    from storagebench.harness.context import RankContext

    untimed, step = RankContext.untimed, RankContext.step

    def hold(context, stage):
        if stage == os.environ["HOLD_STAGE"]:
            context.group.stopping.wait(120)

    def held_untimed(context, name):
        untimed(context, name)
        hold(context, name)

    @contextmanager
    def held_step(context, phase, **options):
        with step(context, phase, **options):
            hold(context, phase)
            yield

    RankContext.untimed, RankContext.step = held_untimed, held_step
