"""Reads the results.json and results.csv tables that a submitter includes."""

import csv
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from storagebench.errors import Refused
from storagebench.formats.cells import CellReader, plain_word
from storagebench.formats.delimited import find_table
from storagebench.submission.fields import Field, FieldSet, flatten
from storagebench.submission.folders import Folder
from storagebench.units import MIB

TABLE_NAMES = ("results.json", "results.csv")
# MLCommons' columns, and the metric of our result row that each one holds.
SCORE_COLUMNS = {
    "training": {
        "Training - Read B/W (GiB/s)": "read_GiB_per_second",
        "Training - # Simulated Accelerators": "accelerators",
        "Training - # Client Nodes": "client_nodes",
        "train_mean_of_au_percentage": "train_au_mean_percentage",
        "train_mean_of_throughput_samples_per_second": "train_throughput_mean_samples_per_second",
    },
    "checkpointing": {
        "Checkpointing - Write B/W (GiB/s)": "save_checkpoint_io_mean_GB_per_second",
        "Checkpointing - Write Duration (secs)": "save_checkpoint_duration_mean_seconds",
        "Checkpointing - Read B/W (GiB/s)": "load_checkpoint_io_mean_GB_per_second",
        "Checkpointing - Read Duration (secs)": "load_checkpoint_duration_mean_seconds",
        "Checkpointing - # Client Nodes": "client_nodes",
    },
    "kv_cache": {
        f"KVCache {label} - {column}": f"option_{number}_{metric}"
        for number, label in enumerate(
            ("llama3.1-8b Storage Only", "llama3.1-8b Storage + Mem", "llama3.1-70b Storage Only"),
            start=1,
        )
        for column, metric in (
            ("Throughput (tok/s)", "tokens_per_second"),
            ("Read B/W (GiB/s)", "read_GiB_per_second"),
            ("Write B/W (GiB/s)", "write_GiB_per_second"),
            ("P95 Read Latency (ms)", "read_p95_ms"),
        )
    }
    | {"KVCache - # Client Nodes": "client_nodes"},
    "vector_database": {
        "VDB - Vector Count": "vectors",
        "VDB - Vector Dimension": "dimension",
        "VDB - Queries per Sec": "throughput_qps",
        "VDB - Query Latency (ms)": "p99_latency_ms",
        "VDB - Recall Percentage": "recall_percent",
        "VDB - Storage IOPs": "iops",
        "VDB - Read B/W (GiB/s)": "read_GiB_per_second",
    },
}
_NAME_COLUMNS = ("run_id", "Public ID", "Organization", "Division", "Name", "Model")
_NAME_KEYS = frozenset(map(plain_word, _NAME_COLUMNS))
# Any one of these columns marks a CSV file's header.
_HEADERS = {
    column: (column,)
    for name in (*_NAME_COLUMNS[:2], *chain(*SCORE_COLUMNS.values()))
    for column in (name, name.rpartition(" - ")[2])
}
_SAMPLE_ROWS = 200
_BLANKS = ("", "nan", "none", "null", "n/a", "-")

TableRow = dict[str, Any]
"""A row's filled cells, keyed by `plain_word` of the column's name."""


def _rows(content: Any) -> list[TableRow]:
    rows = content if isinstance(content, list) else [content]
    return [
        {
            plain_word(column): cell
            for column, cell in flatten(row).items()
            if str(cell).strip().lower() not in _BLANKS
        }
        for row in rows
        if isinstance(row, dict)
    ]


class ResultTable(FieldSet):
    label = "results.json"
    rows = Field(_rows, "")

    @property
    def public_ids(self) -> set[str]:
        return {str(row["publicid"]) for row in self.rows if "publicid" in row}


class CsvResultTable(ResultTable):
    label = "results.csv"
    limit_bytes = 4 * MIB

    @classmethod
    def parse(cls, content: str, name: str) -> Any:
        header = find_table(Path(name), _HEADERS, "")
        lines = content.split("\n")[header.header_line - 1 :]
        try:
            columns, *rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
        except csv.Error as error:
            raise Refused(f"{name} is not valid CSV: {error}.") from None
        reader = CellReader(chain(*rows[:_SAMPLE_ROWS]), "." if header.separator == "," else None)

        def value(column: str, cell: str) -> str | float:
            if plain_word(column) not in _NAME_KEYS:
                with suppress(ValueError):
                    return reader.number(cell, column)
            return cell

        return [
            {
                column: value(column, cell)
                for column, cell in zip(columns, row, strict=False)
                if cell
            }
            for row in rows
        ]


def read_table(folder: Folder, name: str) -> ResultTable:
    return (CsvResultTable if name.endswith(".csv") else ResultTable).read(folder, name)
