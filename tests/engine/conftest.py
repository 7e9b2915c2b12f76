from contextlib import ExitStack, closing

import pytest

from tests.engine.rig import ENGINES, Rig

CHUNK = 64 << 10


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture
def new_rig(engine, disk_path):
    """Opens the engine on a disk, with a depth of 2 and chunks of 64 KiB unless given."""

    def make(folder=disk_path, engine=engine, **values):
        values = {"io_threads": 2, "chunk_size": CHUNK} | values
        return stack.enter_context(closing(Rig(folder, engine, **values)))

    with ExitStack() as stack:
        yield make
