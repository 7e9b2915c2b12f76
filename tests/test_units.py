import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench import units


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [
        ("2GiB", 2 << 30),
        ("500 MB", 500_000_000),
        ("32m", 32 << 20),
        (" 1.5 tib ", 3 << 39),
        ("4096", 4096),
        ("1_000 kB", 1_000_000),
        ("0.1 GB", 100_000_000),
    ],
)
def test_sizes_as_people_type_them(text, size_bytes):
    assert units.parse_size(text) == size_bytes


@pytest.mark.parametrize("text", ["", "-1", "1,5 GB", "2 GiBs", "1e9", "nan", "9" * 5000])
def test_other_text_is_not_a_size(text):
    with pytest.raises(ValueError, match="is not a size"):
        units.parse_size(text)


@given(st.integers(0, 1 << 62), st.integers(0, 5))
def test_a_spelled_size_parses_back_exactly(size_bytes, power):
    size_bytes = size_bytes >> (10 * power) << (10 * power)
    assert units.parse_size(units.format_exact_size(size_bytes)) == size_bytes
    assert units.parse_size(units.shortest_size(size_bytes)) == size_bytes


@pytest.mark.parametrize("text", ["38.4TB", "200GB", "4MiB", "2000GiB", "640KiB", "99B", "0B"])
def test_round_sizes_are_saved_as_they_were_typed(text):
    assert units.shortest_size(units.parse_size(text)) == text


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("250ms", 0.25), ("2 H", 7200)])
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


def test_figures_keep_three_digits_and_their_unit():
    assert units.format_bytes(112425623552) == "105 GiB"
    assert units.format_bytes(1048575) == "1.00 MiB"
    assert units.format_rate(2.84 * units.GIB) == "2.84 GiB/s"
    assert units.format_seconds(0.0082) == "8.20 ms"
    assert units.format_seconds(3725) == "1:02:05"
    assert units.format_share(0.995) == "99.5%"


def test_what_was_not_measured_is_a_dash():
    formats = (units.format_bytes, units.format_rate, units.format_seconds, units.format_share)
    assert {render(None) for render in formats} == {"-"}
