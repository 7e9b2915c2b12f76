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
        (["node1:4 NODE2:4"], TWO),
        (["node1", "slots=4", "node2:4"], TWO),
        (["node[1-2]:4"], TWO),
        (["r[1,3]n[09-10]"], ("r1n09", "r1n10", "r3n09", "r3n10")),
        (["a", "a", "b", "a"], ("a:3", "b")),
        (["10.0.0.1:2", "me@Host.example"], ("10.0.0.1:2", "me@host.example")),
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
        "Hosts:\nnode1:4\nnode2 slots=4\n",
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
        ("host,slots\nnode1,#DIV/0!\n", "line 2 of .* not '#div/0!'"),
        ("node1;4\nnode2;#N/A\n", "line 2 of"),
        ("x" * (HOST_FILE_LIMIT_BYTES + 1), "larger than the limit"),
        ("[" * HOST_FILE_LIMIT_BYTES, "too long"),
    ],
    ids=["title", "slots", "empty", "cell", "error cell", "no value", "large", "long line"],
)
def test_bad_files_name_the_cause(tmp_path, text, cause):
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(BadSetting, match=cause):
        read_hosts([str(tmp_path / "hosts")])


@given(st.text('an1 20,:;[]-=#@\n"', max_size=24))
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
