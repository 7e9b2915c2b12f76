import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.errors import Refused
from storagebench.formats.cells import CellReader
from storagebench.formats.delimited import find_table


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "table.csv"
        path.write_text(text)
        table = find_table(path, {"only": ("Time", "Size_Bytes", "Key")}, "Add the header.")
        cells = table.cell_reader()

        def parse(time, size, _key):
            return cells.seconds(time, "Time"), cells.count(size, "Size_Bytes")

        return [row for _, row in table.rows(parse)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "Time,Size_Bytes,Key\n0.5,12,a\n1234.25,4096,b",
        "Report 7\n\nkey; size bytes ;TIME;\na;12;0,5;\n;;;\nb;4.096;1.234,25;\n",
        "sep=\t\nTime\tSize_Bytes\tKey\ns\tbytes\t\n5E-01\t12.0\ta\n1\u00a0234.25\t4 096\tb\n",
        '```csv\n"Time","Size_Bytes","Key"\n0.5, 12, a\n"1,234.25","4,096",b\nTotal,4108,\n```',
        'Time,Size_Bytes,Key\n"0,5",12,"a\nb"\nTime,Size_Bytes,Key\n"1234,25",4096,b\n',
    ],
)
def test_one_table_as_people_save_it(read, text):
    assert read(text) == [(0.5, 12), (1234.25, 4096)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Time,Size_Bytes,Key\n1,2,a\n\n2,n/a,b", "table.csv, line 4: Size_Bytes is 'n/a'"),
        ("Time,Size_Bytes,Key\nNaN,2,a", "line 2: Time is 'NaN'"),
        ("Time,Size_Bytes,Key\n# a note\n#DIV/0!,2,a", "line 3: Time is '#DIV/0!'"),
        ("Time,Size_Bytes,Key\n1,-2,a", "line 2: Size_Bytes is '-2'"),
        ("Time,Size_Bytes,Key\n1,2.5,a", "not a whole number"),
        ("Time,Size_Bytes,Key\n1,2", "line 2: the row ends before Key"),
        ("Time;Size_Bytes;Key\n1.234;2;a", "could be 1.234 or 1234"),
        ("Title\nTime,Key\n1,a", "line 2: the header has no Size_Bytes"),
        ('Time,Size_Bytes,Key\n1,2,a\n2,2,"b\n3,2,c\n', "line 3: a quote is never closed"),
        pytest.param(
            'Time,Size_Bytes,Key\n1,2,"a\n' + "3,2,c\n" * 30_000, "line 2: a quote is", id="long"
        ),
        ("1,2,a", "no header"),
        ("\n", "is empty"),
    ],
)
def test_a_fault_is_named(read, text, cause):
    with pytest.raises(Refused, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "2023-11-16 18:15:46.5000000",
        "2023-11-16T19:15:46.5+01:00",
        "16/11/2023 18:15:46.5",
        "11/16/23 6:15:46.5 PM",
        "16.11.2023 18:15:46,5",
        "2023/11/16 18:15:46.5",
        "16 Nov 2023 18:15:46.5",
    ],
)
def test_spellings_of_a_time(text):
    assert CellReader().seconds(text, "Time") == 1_700_158_546.5


@pytest.mark.parametrize("time", ["24:15", "10:75", "10:15:99", "13:15 AM"])
def test_a_time_that_no_clock_shows_is_refused(time):
    with pytest.raises(ValueError, match=f"Time is '11/16/2023 {time}'"):
        CellReader().seconds(f"11/16/2023 {time}", "Time")


def test_an_ambiguous_date_is_refused_only_when_it_matters():
    cells = CellReader()
    start = cells.seconds("01/02/2024 23:00", "Time")
    assert cells.seconds("01/02/2024 23:30", "Time") - start == 1800
    with pytest.raises(ValueError, match="day first or month first"):
        cells.seconds("02/02/2024 00:10", "Time")


@given(st.text("0123456789.,e+-: /TZ\u00b2\uff11_", max_size=30), st.sampled_from([".", ",", None]))
def test_any_cell_gives_a_bounded_number_or_names_its_column(text, mark):
    cells = CellReader(default_mark=mark)
    for parse in (cells.count, cells.seconds):
        try:
            assert abs(parse(text, "Column")) < 1e18
        except ValueError as error:
            assert str(error).startswith("Column ")
