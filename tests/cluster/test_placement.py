"""Planning only: the launchers here are scripts that tell their version, and no host is real."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.cluster.launchers import RANK_COMMAND
from storagebench.cluster.membership import check_placement, name_hosts
from storagebench.cluster.placement import default_ranks, place_ranks
from storagebench.cluster.settings import RankSettings
from storagebench.cluster.wire import Member
from storagebench.errors import BadSetting
from storagebench.runs.running.host_inventory import one_rank_a_host
from tests.product import command
from tests.simulated_hosts import write_script

VERSIONS = {
    "mpich": "HYDRA build details:",
    "open-mpi": "mpirun (Open MPI) 5.0.11",
    "open-mpi-4": "mpiexec (OpenRTE) 4.1.4",
    "intel": "Intel(R) MPI Library for Linux* OS, Version 2021.19",
    "srun": "slurm 24.05",
    "cray": "mpiexec version 1.2.12 revision 1",
    "other": "a launcher",
}
MLPERF_COMMAND = (
    "checkpointing run --model llama3-8b --hosts node1 --num-processes 8 --num-checkpoints-read 0 "
    "--num-checkpoints-write 1 --checkpoint-folder /mnt/pfs/checkpoint --results-dir results "
    "--client-host-memory-in-gb 503 --exec-type mpi --closed --allow-run-as-root"
)


@pytest.fixture(scope="module")
def launchers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launchers")
    return {name: write_script(folder / name, f"echo '{text}'") for name, text in VERSIONS.items()}


def place(launcher, hosts, ranks=None, **settings):
    given = RankSettings.parse({"mpi_bin": str(launcher), "hosts": hosts, **settings})
    return place_ranks(given, ranks or default_ranks(given, 1))


def flags_of(placement):
    return " ".join(placement.launch.command[1 : -len(RANK_COMMAND)])


@pytest.mark.parametrize(
    ("launcher", "hosts", "settings", "flags"),
    [
        ("mpich", "a:2,b:2", {"allow_run_as_root": True}, "-n 4 -hosts a:2,b:2 -wdir /"),
        (
            "mpich",
            "localhost,127.0.0.2",
            {},
            "-n 2 -hosts localhost:1,127.0.0.2:1 -launcher fork -iface lo",
        ),
        (
            "mpich",
            "a,b",
            {"mpi_params": "-launcher fork -iface lo"},
            "-n 2 -hosts a:1,b:1 -launcher fork -iface lo",
        ),
        (
            "open-mpi",
            "a:2,b:2",
            {"allow_run_as_root": True, "oversubscribe": True},
            "-n 4 --host a:2,b:2 --bind-to none --wdir / --allow-run-as-root --oversubscribe",
        ),
        (
            "open-mpi-4",
            "a,b",
            {"mpi_btl": "tcp", "mpi_params": ["--bind-to socket", "--mca x 1"]},
            "-n 2 --host a:1,b:1 --wdir / --mca pml ob1 --mca btl tcp,self "
            "--bind-to socket --mca x 1",
        ),
        (
            "srun",
            "a:2,b:2",
            {},
            "--ntasks=4 --nodes=2 --nodelist=a,b --ntasks-per-node=2 "
            "--cpu-bind=none --kill-on-bad-exit=1 --input=0",
        ),
        (
            "srun",
            "a:1,b:2",
            {"oversubscribe": True},
            "--ntasks=3 --nodelist=a,b,b --distribution=arbitrary "
            "--cpu-bind=none --kill-on-bad-exit=1 --input=0 --overcommit",
        ),
        (
            "srun",
            (),
            {"num_processes": 8},
            "--ntasks=8 --cpu-bind=none --kill-on-bad-exit=1 --input=0",
        ),
        ("cray", "a:2,b:2", {}, "-n 4 --ppn 2 --hosts a,b --cpu-bind none --no-transfer"),
        ("intel", "a:2,b:2", {}, "-n 4 -hosts a,b -wdir / -ppn 2"),
        ("intel", "a:2,b:4", {}, "-n 6 -hosts a,b,b -wdir / -ppn 2"),
        (
            "intel",
            "localhost,127.0.0.2",
            {},
            "-n 2 -hosts localhost -launcher fork -iface lo -ppn 2",
        ),
        ("other", "a:2,b:1", {}, "-n 3 -host a,a,b"),
    ],
)
def test_each_launcher_gets_its_own_flags(launchers, launcher, hosts, settings, flags):
    assert flags_of(place(launchers[launcher], hosts, **settings)) == flags


@pytest.mark.parametrize(
    ("launcher", "hosts", "settings", "setting", "cause"),
    [
        ("mpich", "a", {"mpi_btl": "tcp"}, "mpi-btl", "no effect with MPICH"),
        ("open-mpi", "a,b", {"mpi_btl": "vader"}, "mpi-btl", "cannot join several hosts"),
        ("cray", "a:1,b:2", {}, "hosts", "same number of ranks"),
        ("mpich", "a:2", {"num_processes": 3}, "num-processes", "do not fit the 2 slots"),
        ("mpich", (), {"exec_type": "local"}, "mpi-bin", "no effect with --exec-type local"),
        ("mpich", "a", {"mpi_params": "-x 'A"}, "mpi-params", "No closing quotation"),
    ],
)
def test_settings_that_cannot_take_effect(launchers, launcher, hosts, settings, setting, cause):
    with pytest.raises(BadSetting, match=cause) as refusal:
        place(launchers[launcher], hosts, **settings)
    assert refusal.value.setting == setting


def test_local_ranks_stay_on_this_host():
    settings = RankSettings.parse({"hosts": "127.0.0.1:3", "exec_type": "local"})
    placement = place_ranks(settings, default_ranks(settings, 1))
    assert (placement.launch, placement.ranks_by_host) == (None, {"127.0.0.1": 3})
    with pytest.raises(BadSetting, match="--exec-type mpi"):
        RankSettings.parse({"hosts": "node1", "exec_type": "local"})


@pytest.mark.parametrize(
    "params", ["-x AWS_SECRET_ACCESS_KEY=hush", "-genv AWS_SESSION_TOKEN hush"]
)
def test_a_secret_in_the_launchers_flags_is_refused_without_repeating_it(params):
    with pytest.raises(BadSetting) as refusal:
        RankSettings.parse({"mpi_params": params})
    assert "hush" not in str(refusal.value)
    assert RankSettings.parse({"mpi_params": "-x AWS_SECRET_ACCESS_KEY -x PATH"}).uses_mpi


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(1, 40))
def test_ranks_spread_as_evenly_as_slots_allow(launchers, slots, ranks):
    limits = {f"n{at}": limit for at, limit in enumerate(slots)}
    hosts = [f"{name}:{limit}" for name, limit in limits.items()]
    placed = place(launchers["mpich"], hosts, ranks, oversubscribe=True).ranks_by_host
    assert sum(placed.values()) == ranks
    for name, limit in limits.items():
        own = placed.get(name, 0)
        assert own <= limit if ranks <= sum(slots) else own >= limit
        assert own >= min(limit, max(placed.values()) - 1)


@pytest.mark.parametrize(
    ("hosts", "ranks", "rules"),
    [("a,b", 2, []), ("a,b,c", 2, ["idle-hosts"]), ("localhost,127.0.0.2", 2, ["simulated-hosts"])],
)
def test_warnings_about_a_placement(launchers, hosts, ranks, rules):
    assert [finding.rule for finding in place(launchers["mpich"], hosts, ranks).findings] == rules


def test_a_run_can_be_planned_for_a_launcher_that_is_not_here(tmp_path):
    placement = place(tmp_path / "srun", "a,b")
    assert "--nodelist=a,b" in placement.launch.command
    assert "is not installed here" in placement.findings[0].message


def test_mlperfs_command_line_is_planned_without_contacting_a_host(tmp_path, monkeypatch):
    write_script(tmp_path / "ssh", f"touch {tmp_path}/contacted")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    outcome = command(*MLPERF_COMMAND.split(), "--dry-run", "--json", cwd=tmp_path)
    plan = outcome.document
    assert (outcome.code, plan["ranks_by_host"], plan["files"]) == (0, {"node1": 8}, 16)
    assert plan["launch_command"][1:5] == ["-n", "8", "-hosts", "node1:8"]
    unchecked = {f["rule"] for f in plan["findings"] if f["outcome"] == "unchecked"}
    assert {"space", "memory"} <= unchecked
    assert [path.name for path in tmp_path.iterdir()] == ["ssh"]


def test_intel_mpi_pins_only_if_the_user_asks(launchers):
    assert place(launchers["intel"], "a").launch.environment["I_MPI_PIN"] == "0"
    pinned = place(launchers["intel"], "a", mpi_params="-genv I_MPI_PIN_DOMAIN numa")
    assert "I_MPI_PIN" not in pinned.launch.environment


@pytest.mark.parametrize("option", ["ifhn=n1-ib", "port=2222"])
def test_a_host_option_that_has_no_effect_is_flagged_also_in_a_saved_run(launchers, option):
    saved = RankSettings.parse({"hosts": f"n1 slots=4 {option} n2:4"}).hosts
    placement = place(launchers["mpich"], saved)
    assert placement.ranks_by_host == {"n1": 4, "n2": 4}
    assert option in placement.findings[0].message


def test_a_batch_jobs_tasks_are_the_slots(launchers, monkeypatch):
    for name, value in {"JOB_NODELIST": "a,b", "NTASKS": "5", "TASKS_PER_NODE": "2,3"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert place(launchers["srun"], ()).ranks_by_host == {"a": 2, "b": 3}
    with pytest.raises(BadSetting, match="do not fit the 5 slots"):
        place(launchers["srun"], (), 6)
    settings = RankSettings.parse({"mpi_bin": str(launchers["srun"])})
    assert one_rank_a_host(settings)[1].ranks_by_host == {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("planned", "machines", "names", "outcome"),
    [
        ("a a b", "A.site A.site B.site", "a a b", "pass"),
        ("10.0.0.1 me@b", "node1 b", "10.0.0.1 me@b", "pass"),
        ("n.east n.west", "n.east n.west", "n.east n.west", "pass"),
        ("a b", "a a", "a a", "fail"),
        ("a a b", "b b a", "b b a", "fail"),
        ("a b", "b c", "b c", "fail"),
        ("10.0.0.1 10.0.0.2", "node1 node1", "node1 node1", "fail"),
        ("a a b b", "a b a b", "a b a b", "warning"),
        ("a b", "b.site a.site", "b a", "warning"),
    ],
)
def test_where_ranks_ran_is_compared_with_the_plan(planned, machines, names, outcome):
    members = [Member("0", 2, machine, machine, 1) for machine in machines.split()]
    found = name_hosts(planned.split(), members)
    assert found == names.split()
    assert check_placement(Counter(planned.split()), found).outcome == outcome
