"""`pcstudio reproduce`: a paper's table, with our figures beside its own."""

import os
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from pcstudio import __version__, checks, devices
from pcstudio.commands import npnet_tables, pids_tables
from pcstudio.commands.console import counted, print_table
from pcstudio.commands.doctor import describe
from pcstudio.commands.outputs import check_table_output
from pcstudio.commands.report import Report
from pcstudio.io import write_table

_PAPERS = {"npnet": npnet_tables.TABLES, "pids": pids_tables.TABLES}
TABLES = {f"{paper}-{number}": table for paper, tables in _PAPERS.items() for number, table in tables.items()}

_ROMAN = ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
_FIRST_COLUMNS = ("table", "source")


def run(
    table: str | None,
    output: Path | None,
    root: Path | None,
    download: bool | None,
    device: str | None,
    **training: Any,
) -> int:
    if table is None:
        print_table(("table", "holds"), ((name, entry.title) for name, entry in TABLES.items()), 2)
        return 0
    paper, _, number = table.lower().rpartition("-")
    name = f"{paper}-{_ROMAN.index(number) + 1 if number in _ROMAN else number}"
    if name not in TABLES:
        raise ValueError(f"the table must be one of {', '.join(TABLES)}, got {table!r}")
    if (given := [option for option, value in training.items() if value is not None]) and not TABLES[name].trains:
        raise ValueError(f"{name} trains nothing, so it takes no --{given[0]}")
    for option in {"steps", "votes"}.intersection(given):
        checks.whole(f"--{option}", training[option])
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ:
        raise ValueError("reproduce runs in one process, since more would multiply the paper's batch size")
    if root is not None and not root.is_dir() and not download:
        raise ValueError(f"{root} is not a folder")
    check_table_output(output, _FIRST_COLUMNS)
    report = Report(root, download, devices.resolve(device), **training)
    TABLES[name].fill(report)
    if not report.rows:
        return 1

    machine = (
        f"pcstudio {__version__}, torch {torch.__version__}, {describe(report.device)}, "
        f"backend {devices.backend_for(report.device)}, {counted(torch.get_num_threads(), 'thread')}, seed 0"
    )
    machine += "".join(f", {option} {training[option]}" for option in ("steps", "votes") if option in given)
    _show(f"{name}: {TABLES[name].title}\n{machine}", report)
    if output:
        rows = [{"source": "measured", **row, "run": machine} for row in report.rows]
        rows += [{"source": "quoted", **row} for row in report.quoted]
        write_table(output, pd.DataFrame([{"table": name, **row} for row in rows]))
    return int(report.incomplete)


def _show(heading: str, report: Report) -> None:
    print(heading)
    _paragraphs("\nData", report.data)
    print()
    _rows(report.rows, lambda value: f"{value:.2f}" if value >= 0.1 else f"{value:.2g}")
    if any(row.get("comparable") is False for row in report.rows):
        print("\nNOT COMPARABLE with the paper where marked: partial data, or a run of another length.")
    if report.quoted:
        print(f"\n{report.quoted_are}")
        _rows(report.quoted, str)
    _paragraphs("\nHow the protocol differs from the paper's", report.differences)


def _rows(rows: list[dict[str, Any]], number: Callable[[float], str]) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "NO"
        return "-" if value is None else number(value) if isinstance(value, float) else str(value)

    text_columns = next(place for place, value in enumerate(rows[0].values()) if not isinstance(value, str))
    print_table(list(rows[0]), ([cell(value) for value in row.values()] for row in rows), text_columns)


def _paragraphs(title: str, texts: list[str]) -> None:
    print(title)
    for text in texts:
        print(textwrap.fill(text, 110, initial_indent="- ", subsequent_indent="  "))
