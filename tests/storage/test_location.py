import pytest
from pydantic import TypeAdapter

import storagebench
from storagebench.storage.location import LocationText

checked = TypeAdapter(LocationText).validate_python


@pytest.fixture(autouse=True)
def in_a_folder_with_earlier_mistakes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("s3:", "nfs1:", "old:run"):
        (tmp_path / name).mkdir()


@pytest.mark.parametrize(
    ("text", "way_out"),
    [
        *((text, "write s3://bucket") for text in ("s3:/bkt/x", "S3:bkt", "s3//bkt", " s3://bkt")),
        ("gs:/bkt", "write gs://bucket"),
        ("null:", "write null://"),
        ("file:/mnt/x", "write /path"),
        ("/mnt/s3://bkt", "URL inside"),
        *(
            (text, "mount it")
            for text in (
                *("nfs1:/export/x", "user@host:path", "10.0.0.1@tcp:/lustre", "[::1]:/x"),
                *("10.0.0.11:20/x", "minio:9000/bkt", "direct://nfs1:/x", "file://nfs1/export"),
                *("nfs://nfs1/x", r"\\server\share", "//server/share", r"D:\data", "D:/data"),
            )
        ),
        *((text, "not expanded") for text in ("$SCRATCH/x", "%TEMP%", "~no-such-user/x")),
    ],
)
def test_what_only_looks_like_a_folder_is_refused(text, way_out):
    with pytest.raises(ValueError, match=way_out):
        checked(text)


@pytest.mark.parametrize(
    "name", ["./s3:/x", "old:run/x", "a/b:c", "run-2026-01-02T10:30:00", "s3/x"]
)
def test_a_folder_may_have_a_colon(tmp_path, name):
    assert checked(name) == checked(checked(name)) == str(tmp_path / name)


@pytest.mark.parametrize("text", ["file:///tmp/a%20b", "file://localhost/tmp/a b"])
def test_file_urls(text):
    assert checked(text) == "/tmp/a b"


@pytest.mark.parametrize("workload", ["objects", "checkpointing", "kvcache"])
def test_a_target_that_must_be_created_is_flagged_unless_it_is_the_default(memory_path, workload):
    def warnings(**settings):
        findings = storagebench.plan(workload, **settings).findings
        return [finding.message for finding in findings if finding.rule == "new-target"]

    (message,) = warnings(target=memory_path / "typo/x")
    assert message.startswith(f"{memory_path}/typo does not exist")
    assert "tmpfs file system" in message
    assert warnings(target=memory_path) == warnings() == []
