import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.cluster.host_list import HOST_FILE_LIMIT_BYTES, allocated_hosts, read_hosts
from storagebench.errors import BadSetting

TWO = ("node1:4", "node2:4")


@pytest.mark.parametrize(
    ("words", "hosts"),
    [
        (["node1", "node2"], ("node1", "node2")),
        (["node1,node2"], ("node1", "node2")),
        (["node1, node2", "node3,"], ("node1", "node2", "node3")),
        (["Alice@Node1:4 GPU2*4"], ("Alice@Node1:4", "GPU2:4")),
        (["Node1", "node1"], ("Node1:2",)),
        (["n1:4 user=Bob n2 username=bob"], ("Bob@n1:4", "bob@n2")),
        (["node1", "slots=4", "node2:4"], TWO),
        (["node[1-2]:4"], TWO),
        (["r[1,3]n[09-10]"], ("r1n09", "r1n10", "r3n09", "r3n10")),
        (["a", "a", "b", "a"], ("a:3", "b")),
        (["10.0.0.1:2", "me@Host.example"], ("10.0.0.1:2", "me@Host.example")),
    ],
)
def test_typed_lists(words, hosts):
    assert read_hosts(words) == hosts


@pytest.mark.parametrize(
    "text",
    [
        "node1:4\nnode2:4",
        "# rack 1\nnode1 slots=4 max_slots=8\n\nnode2 slots = 4  # new\n",
        "node1\n" * 4 + "node2\n" * 4,
        "node1\t4\nnode2 4\n",
        'Our test cluster\n\n"Host";"Slots"\n"node1";4\nnode2;4\n;\n',
        "sep=,\nhostname,slots\nnode1,4\nnode2,4\n",
        "node1:4 node2:4\n",
        "Slots,Host name,Remarks\n4.0,node1,new disk\n4,node2,\n8,Total,\n",
        "node1 max_slots=4\nnode2 max-slots = 4\n",
        "host,max_slots,slots\nnode1,8,4\nnode2,8,4\n",
        "node1*4\nnode2 np=4\n",
        "node1:4\nhostname\nnode2:4\n",
        "host,slots\nnode1,4\nTasks per node;Host\n4;node2\n",
        'Name,Hostname,Max slots,Note\nfirst,node1,4,"new, fast"\nsecond,node2,4\n',
        "Hosts:\nnode1:4\nnode2 slots=4\n",
        "ip,slots\nnode1,4\nnode2,4\n",
        "IP address\nnode1:4\nnode2:4\n",
        "IPv4;Rack\nnode1:4;a\nnode2:4;b\n",
        "Address,Server,Ranks\n10.0.0.1,node1,4\n10.0.0.2,node2,4\n",
        "node1,node1,node2,node2\n" * 2,
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_host_files(tmp_path, text, encoding, newline):
    path = tmp_path / "mes hôtes"
    path.write_text(text, encoding=encoding, newline=newline)
    assert read_hosts([str(path)]) == TWO


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("node1:0", "1 or more"),
        ("node1:many", "not 'many'"),
        ("-oProxyCommand", "not a host name"),
        ("$(reboot)", "not a host name"),
        ("::1", "IPv6"),
        ("2001:db8:0:0:0:0:0:1", "IPv6"),
        ("8", "follows no host"),
        (",", "names no host"),
        ("node[9-1]", "backwards"),
        ("n[1-999999999]x[1-999999999]", "limit of 16,384"),
        ("node1:999999999", "limit of 16,384"),
        ("missing-hosts.txt", "Cannot read missing-hosts.txt"),
    ],
)
def test_bad_lists_name_the_cause(word, cause):
    with pytest.raises(BadSetting, match=cause) as refusal:
        read_hosts([word])
    assert refusal.value.setting == "hosts"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Our test cluster\nnode1\nnode2\n", "line 1 of .* is not one host"),
        ("node1\nnode2:x\n", "line 2 of"),
        ("host,slots\n", "names no host"),
        ("host,slots\nnode1,nan\n", "line 2 of .* not 'nan'"),
        ("host,slots\nnode1,#DIV/0!\n", "line 2 of .* not '#DIV/0!'"),
        ("node1;4\nnode2;#N/A\n", "line 2 of"),
        ("alpha\nbeta\nhostname\ngamma\n", "line 1 of .* could be a title or a host"),
        ("v2 export, 2024\nhost,slots\nnode1,4\n", "could be a title or a host"),
        ("node1:x\nhostname\nnode2\n", "line 1 of .* not 'x'"),
        ("node1 node2\nhostname\nnode3\n", "line 1 of .* is not one host"),
        ("host,slots\nnode1,4,node2,4\n", "more cells"),
        ("host,rack\nnode1,a\n,b\n", "line 3 of .* has no host name"),
        ("Rechner,slots\nnode1,4\nnode2,4\n", "line 1 of .* no host column"),
        ("Rechner;Kerne\nnode1;4\nnode2;4\n", "line 1 of .* no host column"),
        ("server,rack\nnode1,a\nnode2,b\n", "line 1 of .* no host column"),
        ("node1,rack1\nnode2,rack1\n", "line 1 of .* no host column"),
        ("node1,10.0.0.1\nnode2,10.0.0.2\n", "line 1 of .* no host column"),
        ("rack,slots\n", "no host column"),
        ("node1 slots=4 binding=socket\n", "'binding=socket' is neither"),
        ("node1:4 slots=8\n", "two slot counts"),
        ("x" * (HOST_FILE_LIMIT_BYTES + 1), "larger than the limit"),
        ("[" * HOST_FILE_LIMIT_BYTES, "too long"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_files_name_the_cause(tmp_path, text, cause):
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(BadSetting, match=cause):
        read_hosts([str(tmp_path / "hosts")])


@given(st.text('aAn1 20,:;[]-=#@*\n"', max_size=24))
def test_any_text_is_refused_or_read_to_a_list_that_reads_the_same_again(text):
    try:
        hosts = read_hosts([text])
    except BadSetting:
        return
    assert read_hosts(hosts) == hosts


def test_a_file_named_after_a_host_does_not_replace_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "node1").write_text("ok\n")
    assert read_hosts(["node1", "node2"]) == ("node1", "node2")
    assert read_hosts(["node1"]) == ("ok",)


def test_a_batch_job_supplies_its_hosts(tmp_path, monkeypatch):
    (tmp_path / "nodes").write_text("x1\nx1\nx2\n")
    monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))
    assert list(allocated_hosts()) == ["x1", "x2"]
    monkeypatch.setenv("SLURM_JOB_NODELIST", "gpu[01-02,07],cpu3")
    assert list(allocated_hosts()) == ["gpu01", "gpu02", "gpu07", "cpu3"]


@pytest.mark.parametrize("heading", ["hostname", "Host name", "host,slots", "nodes"])
@pytest.mark.parametrize("at", range(8))
def test_column_names_anywhere_lose_no_host(tmp_path, heading, at):
    names = [f"node{number}" for number in range(7)]
    (tmp_path / "hosts").write_text("\n".join([*names[:at], heading, *names[at:]]))
    assert list(read_hosts([str(tmp_path / "hosts")])) == names


def test_a_list_that_starts_with_a_host_called_host_is_no_heading(tmp_path):
    (tmp_path / "hosts").write_text("host,node1\nnode2\n")
    assert read_hosts([str(tmp_path / "hosts")]) == ("host", "node1", "node2")


@pytest.mark.parametrize(
    ("variables", "counts"),
    [
        ({"NTASKS": "7", "TASKS_PER_NODE": "2(x2),3"}, [2, 2, 3]),
        ({"NTASKS": "7"}, [3, 2, 2]),
        ({"NTASKS_PER_NODE": "4"}, [4, 4, 4]),
        ({"TASKS_PER_NODE": "128(x3)"}, [None] * 3),
    ],
)
def test_slurm_task_counts(monkeypatch, variables, counts):
    for name, value in (variables | {"JOB_NODELIST": "GPU[1-3]"}).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert allocated_hosts() == dict(zip(["GPU1", "GPU2", "GPU3"], counts, strict=True))


@pytest.mark.parametrize("listed", ["2", "2(x3)", "2,many"])
def test_slurm_task_counts_that_do_not_fit_the_nodes_are_refused(monkeypatch, listed):
    for name, value in {"JOB_NODELIST": "a,b", "NTASKS": "4", "TASKS_PER_NODE": listed}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(BadSetting, match="task counts"):
        allocated_hosts()


@pytest.mark.parametrize(
    ("text", "slots"), [("a\na\nb\n", {"a": 2, "b": 1}), ("a\nb\n", {"a": None, "b": None})]
)
def test_pbs_task_counts(tmp_path, monkeypatch, text, slots):
    (tmp_path / "nodes").write_text(text)
    monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))
    assert allocated_hosts() == slots


def test_a_bad_byte_is_refused_in_a_name_and_ignored_in_a_comment(tmp_path):
    path = tmp_path / "hosts.txt"
    path.write_bytes("node1:4 # salle é\nnode2:4\n".encode("latin-1"))
    assert read_hosts([str(path)]) == TWO
    path.write_bytes("node1:4\nnodé2:4\n".encode("latin-1"))
    with pytest.raises(BadSetting, match=r"line 2.*not valid UTF-8"):
        read_hosts([str(path)])
