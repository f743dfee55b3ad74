"""Find, from the top of a text file, its separator, decimal mark, header and first row of points."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from pcstudio.io.columns import HINT
from pcstudio.io.names import UNIT, candidates, is_known
from pcstudio.io.spreadsheet import restored

SPACES = " "
MISSING = ("nan", "-nan", "NaN", "NAN", "-NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-nan(ind)")
MISSING += ("1.#QNAN", "-1.#IND")
# Patterns of whole lines.
PADDING = r'[ \t,;|"\x1a]*'
COUNT = rf'[ \t"]*(\d+){PADDING}'
COMMENT = r'[ \t"]*(?:#(?!N/A)|//|%).*'

_ROWS_JUDGED = 30


@cache
def _number(decimal: str) -> re.Pattern[str]:
    digits = r"(\d+\.?\d*|\.\d+)" if decimal == "." else r"(\d+|\d*,\d+)"
    return re.compile(rf"[-+]?({digits}(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        if self.separator == SPACES:
            lines = (line.replace("\t", " ").strip(" \n") for line in lines)
        try:
            for cells in csv.reader(lines, delimiter=self.separator, skipinitialspace=True):
                yield [cell.strip() for cell in cells]
        except csv.Error as error:
            raise ValueError(f"it is not a table of points ({error})") from error

    def cells(self, line: str) -> list[str]:
        return next(self.rows([line]))

    def is_number(self, cell: str) -> bool:
        return cell in MISSING or _number(self.decimal).fullmatch(cell) is not None


# Where two read equally many numbers, the earlier wins.
_DIALECTS = [Dialect(separator, decimal) for decimal in ".," for separator in (";", "|", ",", "\t", SPACES)]


@dataclass
class Layout:
    dialect: Dialect
    start: int  # lines above the first row of points
    sample: list[list[str]]  # the first rows, as cells
    names: list[str] | None = None
    header: str | None = None  # the line that gave the names
    count: int | None = None  # rows promised by a line that holds one whole number


def find_layout(lines: list[str], *, named: bool) -> Layout:
    """The layout of a file that opens with `lines`. If the caller has `named` the columns, no header need fit."""
    filled = {at: line for at, line in enumerate(lines) if not re.fullmatch(PADDING, line)}
    plain = {at: line for at, line in filled.items() if not re.fullmatch(f"{COMMENT}|{COUNT}", line)}
    if not plain:
        raise ValueError("it holds no rows of points")
    dialect = _dialect(list(plain.values()))
    rows = {at: dialect.cells(line) for at, line in plain.items()}
    start = _first_row(rows, dialect)
    below = (line + "\n" for at, line in plain.items() if at >= start)
    layout = Layout(dialect, start, [cells for cells in dialect.rows(below) if cells])

    above = [line for at, line in filled.items() if at < start]
    counts = [match[1] for line in above if (match := re.fullmatch(COUNT, line))]
    layout.count = int(counts[-1]) if counts else None
    if _numbers_the_columns(layout):
        layout.start, layout.sample = start + 1, layout.sample[1:]
        layout.names = None if rows[start][0] else ["_"] + [""] * (len(rows[start]) - 1)
    else:
        _find_header(layout, above, named)
    return layout


def _dialect(lines: list[str]) -> Dialect:
    judged = lines[:: max(1, len(lines) // _ROWS_JUDGED)]

    def numbers(dialect: Dialect) -> float:
        """Characters read as numbers: counting cells would favour cutting 1,5 in two."""
        rows = map(dialect.cells, judged)
        return sum(len(cell) for cells in rows if len(cells) >= 3 for cell in cells if dialect.is_number(cell))

    best = max(_DIALECTS, key=numbers)
    if best.separator == "\t" and len({len(best.cells(line)) for line in judged[1:]}) > 1:
        spaces = Dialect(SPACES, best.decimal)  # several tabs in a row line the columns up
        return spaces if len({len(spaces.cells(line)) for line in judged[1:]}) == 1 else best
    return best


def _first_row(rows: dict[int, list[str]], dialect: Dialect) -> int:
    """The first line that is neither title nor header. A damaged row counts, so that it is reported, not skipped."""
    last = next(cells for cells in reversed(rows.values()))
    opens_with_text = not dialect.is_number(next(filter(None, last), ""))
    below_header = False
    for at, cells in rows.items():
        filled = list(filter(None, cells))
        numbers = sum(map(dialect.is_number, filled))
        if below_header and any(re.match(r"[-+]?[.,]?\d", cell) for cell in filled):
            return at
        if filled and dialect.is_number(filled[0]) and (numbers >= 3 or 2 * numbers > len(filled)):
            return at
        if numbers >= 3 and opens_with_text and len(cells) == len(last):
            return at
        below_header |= _names_positions(cells)
    at, cells = next(reversed(rows.items()))
    raise ValueError(f"it holds no rows of three or more numbers; line {at + 1} reads {' '.join(cells)[:80]!r}")


def _numbers_the_columns(layout: Layout) -> bool:
    """pandas heads unnamed columns 0, 1, 2, which would pass for a point."""
    first, *rest = layout.sample
    cells = first if first[0] else first[1:]
    if not rest or cells != [str(i) for i in range(len(cells))]:
        return False
    return not first[0] or not any(re.fullmatch(r"-?\d+", cell) for row in rest for cell in row[:3])


def _names_positions(names: list[str]) -> bool:
    return any(len(found) == 3 for found in candidates("points", names))


def _find_header(layout: Layout, above: list[str], named: bool) -> None:
    dialect = layout.dialect
    width = len(layout.sample[0])
    used = max(max((i + 1 for i, cell in enumerate(row) if cell), default=0) for row in layout.sample)
    misfit = None
    for line in reversed(above):
        text = re.sub(r'^[ \t]*("?)(?:#+|//|%) *', r"\1", line)
        # Programs often write a fixed header, such as "//X,Y,Z", whatever parts the values.
        splits = [dialect.cells(text), Dialect(SPACES, ".").cells(re.sub(rf"{UNIT}|[,;|]", " ", text))]
        for names in splits:
            fits = len(names) >= min(used, width) and not any(names[width:])
            if fits and _names_positions(names):
                layout.names = [restored(name) for name in names[:width]] + [""] * (width - len(names))
                layout.header = line
                return
        names = list(filter(None, splits[0]))
        known = sum(map(is_known, names))
        if _names_positions(names) and (known == len(names) or dialect.separator != SPACES):
            misfit = misfit or f"its header names {len(names)} columns, but line {layout.start + 1} has {width}"
        elif line == above[-1] and len(names) == used and (known >= 2 or (used > 3 and dialect.separator != SPACES)):
            misfit = f"its header ({', '.join(names[:12])}) does not say which columns are x, y and z"
    if misfit and not named:
        raise ValueError(f"{misfit}; {HINT}")
