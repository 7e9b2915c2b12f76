import csv
import io

import openpyxl

from storagebench.formats.tables import Sheet, render, to_csv, to_markdown, to_xlsx

TABLE = Sheet.of_records(
    "Runs: a/b",
    [
        {"name": "=1+1", "rate": -0.1234567891, "ok": True},
        {"name": "{=A1}", "rate": float("nan")},
        {"name": "a|b *c* d_e \udcff\x1b", "ranks": 8},
    ],
)


def test_csv_keeps_digits_and_defuses_formulas():
    assert list(csv.reader(io.StringIO(to_csv(TABLE)))) == [
        ["name", "rate", "ok", "ranks"],
        ["'=1+1", "-0.1234567891", "true", ""],
        ["{=A1}", "", "", ""],
        ["a|b *c* d_e \\udcff\\x1b", "", "", "8"],
    ]
    assert render([TABLE], ".csv") == to_csv(TABLE).encode()


def test_xlsx_has_a_sheet_for_each_table_and_no_formula():
    book = openpyxl.load_workbook(io.BytesIO(to_xlsx([TABLE, TABLE, Sheet("", [], [])])))
    assert book.sheetnames == ["Runs a b", "Runs a b 2", "Table"]
    sheet = book.worksheets[0]
    assert [cell.value for cell in sheet[2]] == ["=1+1", -0.1234567891, True, None]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}


def test_markdown_escapes_text_and_aligns_numbers():
    lines = to_markdown([TABLE]).splitlines()
    assert lines[3:5] == ["| --- | --: | --- | --: |", "| =1+1 | -0.123457 | yes |  |"]
    assert lines[6].startswith(r"| a\|b \*c\* d_e ")
