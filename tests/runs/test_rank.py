import pytest

from storagebench.units import MIB
from tests.cluster.test_mpi_runs import under_own_launcher
from tests.engine.rig import ENGINES
from tests.product import finish
from tests.simulated_hosts import needs_mpi


@needs_mpi
@pytest.mark.parametrize("engine", ENGINES)
def test_a_ranks_memory_stays_flat_over_a_series_under_the_users_launcher(tmp_path, engine):
    objects = ("--num-objects", 2, "--object-size", "64KiB", "--chunk-size", "16MiB")
    series = under_own_launcher(
        tmp_path, "objects", "run", *objects, "--repeat", 3, "--io-engine", engine
    )
    runs = [run for run in finish(series).documents if "peak_rank_memory_bytes" in run]
    first, _, last = (run["peak_rank_memory_bytes"] for run in runs)
    # Each run allocates six buffers of 16 MiB.
    assert last < first + 48 * MIB
    assert {run["store"]["io_engine"] for run in runs} == {engine}
