import pytest

HEADER = "Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase"


@pytest.fixture
def io_trace(tmp_path):
    """Saves rows of (seconds, operation, size, key), in Tier-2 unless a tier follows."""

    def line(seconds, operation, size, key, tier=2):
        return f"{1_700_000_000 + seconds:.6f},{operation},{size},Tier-{tier},{key},Evict"

    def save(*rows):
        path = tmp_path / "io trace.csv"
        path.write_text("\r\n".join([HEADER, *(line(*row) for row in rows)]))
        return path

    return save
