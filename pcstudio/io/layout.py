"""Find, from the top of a text file, its separator, decimal mark, header and first row of points."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile, zip_longest

from pcstudio.io.columns import HINT
from pcstudio.io.dialect import SPACES, Dialect
from pcstudio.io.names import UNIT, candidates, is_known
from pcstudio.io.spreadsheet import restored
from pcstudio.io.tidy import Step, tidier

# Patterns of whole lines.
PADDING = r'[ \t,;|"\x1a]*'
COUNT = rf'[ \t"]*(\d+){PADDING}'
COMMENT = r'[ \t"]*(?:#(?!N/A|[A-Z/0]{3,5}[!?])|//|%).*'

# Below a header whose first column may hold names, "#1" is a name.
_SPACED_COMMENT = r"[ \t]*(?:#|//|%) .*"
# How pandas, R, MATLAB and spreadsheets head a column that has no name.
_PLACEHOLDER = re.compile(r"(?:V|Var|X|Col|Column|Field|Spalte|Colonne|Columna)?[ _]?(\d+)", re.IGNORECASE)
_INDEX = re.compile(r"(Unnamed: 0(\.\d+)?)?")
_NO_POSITION = re.compile(r"(?i)[tin]|idx?|index|nr|time|timestamp|frame|label|class|intensity|\w+_(id|s|ns)")
_DIGITS = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_STUCK = re.compile(r"[-\d.]+[;|\t][-\d.]+")
_ROWS_JUDGED = 30
_MAX_COLUMNS = 10_000


# Where two read equally many numbers, the earlier wins.
_DIALECTS = [Dialect(separator, decimal) for decimal in ".," for separator in (";", "|", ",", "\t", SPACES)]


@dataclass
class Layout:
    dialect: Dialect
    start: int  # lines above the first row of points
    sample: list[list[str]]  # the first rows, as cells
    comment: str  # the pattern of a comment line
    tidy: Step
    names: list[str] | None = None  # "" where the values must tell, "_" for an index
    header: str | None = None  # the line that gave the names
    count: int | None = None  # rows promised by a line that holds one whole number

    @cached_property
    def columns(self) -> list[list[str]]:
        """The sample's cells that are not empty, by column."""
        return [list(filter(None, column)) for column in zip_longest(*self.sample)]


def find_layout(lines: list[str], *, named: bool) -> Layout:
    """The layout of a file that opens with `lines`. If the caller has `named` the columns, no header need fit."""
    tidy = tidier(lines)
    filled = _without(PADDING, dict(enumerate(map(tidy, lines))))
    plain = _without(f"{COMMENT}|{COUNT}", filled)
    if not plain:
        raise ValueError("it holds no rows of points")
    dialect = _dialect(list(plain.values()))
    widths = (len(dialect.cells(line)) for line in plain.values() if len(line) >= _MAX_COLUMNS)
    if (width := max(widths, default=0)) > _MAX_COLUMNS:
        raise ValueError(f"it has {width:,} columns, and the limit is {_MAX_COLUMNS:,}; write each point on a line")
    comment = COMMENT
    if (header := _header_line(plain, dialect)) is not None:
        comment = COMMENT if is_known(dialect.cells(plain[header])[0]) else _SPACED_COMMENT
        plain = _without(f"{comment}|{COUNT}", {at: line for at, line in filled.items() if at >= header})
    start = _first_row(plain, dialect, header)
    below = (line + "\n" for at, line in plain.items() if at >= start)
    sample = [cells for cells in dialect.rows(below) if cells]
    sample = [cells for cells in sample if "".join(cells).isprintable()] or sample
    layout = Layout(dialect, start, sample, comment, tidy)

    above = [line for at, line in filled.items() if at < start]
    counts = [match[1] for line in above if (match := re.fullmatch(COUNT, line))]
    layout.count = int(counts[-1]) if counts else None
    if header is None and (names := _placeholders(sample[0])) and _heads(sample, names, dialect):
        layout.start, layout.sample, layout.names = start + 1, sample[1:], names
    else:
        _find_header(layout, above, named)
    return layout


def _without(pattern: str, lines: dict[int, str]) -> dict[int, str]:
    matches = re.compile(pattern).fullmatch
    return {at: line for at, line in lines.items() if not matches(line)}


def _dialect(lines: list[str]) -> Dialect:
    judged = lines[:: max(1, len(lines) // _ROWS_JUDGED)]

    def numbers(dialect: Dialect) -> int:
        """Characters read as numbers, less those left stuck together. Counting cells would favour halving 1,5."""
        cells = [cell for row in map(dialect.cells, judged[len(judged) // 2 :]) if len(row) >= 3 for cell in row]
        return sum(map(len, filter(dialect.is_number, cells))) - sum(map(len, filter(_STUCK.fullmatch, cells)))

    best = max(_DIALECTS, key=lambda dialect: (numbers(dialect), len(dialect.cells(judged[-1])) >= 3))
    if best.separator not in ("\t", SPACES):
        return best
    # Tabs either part cells, which may hold spaces, or just line the columns up.
    tabs, spaces = Dialect("\t", best.decimal), Dialect(SPACES, best.decimal)
    table = [cells for cells in map(tabs.cells, judged) if len(cells) >= 3]
    rows = [cells for cells in table if sum(map(tabs.is_number, cells)) >= 3]
    spaced = [cell for cells in rows for cell in cells if " " in cell]
    joined = any(all(map(tabs.is_number, cell.split())) for cell in spaced)
    gaps_move = len({tuple(map(bool, cells)) for cells in table}) > 1
    aligned = gaps_move and not spaced and len({sum(map(bool, cells)) for cells in table}) == 1
    return tabs if len(set(map(len, rows))) == 1 and not joined and not aligned else spaces


def _header_line(lines: dict[int, str], dialect: Dialect) -> int | None:
    """The line that names x, y and z, if no row of numbers comes before it."""
    for at, line in islice(lines.items(), _ROWS_JUDGED):
        cells = dialect.cells(line)
        if len(cells) >= 3 and all(map(dialect.is_number, cells)):
            break
        if _names_positions(cells):
            return at
    return None


def _first_row(lines: dict[int, str], dialect: Dialect, header: int | None) -> int:
    """The first line that is neither title nor header. A damaged row counts, so that it is reported, not skipped."""
    last = dialect.cells(lines[max(lines)])
    opens_with_text = not dialect.is_number(next(filter(None, last), ""))
    for at, line in lines.items():
        cells = dialect.cells(line)
        filled = list(filter(None, cells))
        numbers = sum(map(dialect.is_number, filled))
        if at == header:
            continue
        if header is not None and any(map(_DIGITS.fullmatch, filled)):
            return at
        if filled and dialect.is_number(filled[0]) and (numbers >= 3 or 2 * numbers > len(filled)):
            return at
        if len(cells) == len(last) and numbers >= 2:
            if opens_with_text and numbers >= 3:
                return at
            if numbers == len(filled) - 1 and any(re.search(r"\d[.,]\d", cell) for cell in filled):
                return at
    raise ValueError(f"it holds no rows of three or more numbers; line {max(lines) + 1} reads {' '.join(last)[:80]!r}")


def _placeholders(cells: list[str]) -> list[str] | None:
    """The names in a header such as 0,1,2,label or "",V1,V2,V3, whose first three columns are only numbered."""
    index = len(list(takewhile(_INDEX.fullmatch, cells)))
    numbers = [int(match[1]) for match in takewhile(bool, map(_PLACEHOLDER.fullmatch, cells[index:])) if match]
    first = int(bool(numbers) and not cells[index].isdigit() and numbers[0] == 1)
    rest = cells[index + len(numbers) :]
    if len(numbers) < 3 or numbers != list(range(first, first + len(numbers))) or any(map(_DIGITS.fullmatch, rest)):
        return None
    return ["_"] * index + [""] * len(numbers) + rest


def _heads(sample: list[list[str]], names: list[str], dialect: Dialect) -> bool:
    """Whether a first row of 0, 1, 2 is pandas' header. In a short table, or a sorted grid, it is a point."""
    rest = [row for row in sample[1:] if len(row) == len(names)]
    if not rest or len(sample[1]) != len(names):
        return False
    over_numbers = (cell for cell, below in zip(sample[0], rest[0], strict=True) if dialect.is_number(below))
    if (names[0] and rest[0][0]) or any(cell and not dialect.is_number(cell) for cell in over_numbers):
        return True
    positions = [cell for row in rest for cell in row[names.count("_") :][:3]]
    whole = sum(re.fullmatch(r"-?\d+", cell) is not None for cell in positions)
    if len(rest) < _ROWS_JUDGED:
        return not whole and (dialect.separator != SPACES or len(rest) > 3)
    if 2 * whole < len(positions):
        return True
    return dialect.separator != SPACES and positions[0] not in map(str, range(len(names) + 1))


def _names_positions(names: list[str]) -> bool:
    return any(len(found) == 3 for found in candidates("points", names))


def _has_row_numbers(sample: list[list[str]]) -> bool:
    numbers = [row[0] for row in sample]
    return len(numbers) > 3 and any(numbers == [str(i + first) for i in range(len(numbers))] for first in (0, 1))


def _find_header(layout: Layout, above: list[str], named: bool) -> None:
    dialect = layout.dialect
    width = len(layout.sample[0])
    used = max((number for number, cells in enumerate(layout.columns, 1) if cells), default=0)
    misfit = None
    for line in reversed(above):
        text = re.sub(r'^[ \t]*("?)(?:#+|//|%) *(?:\w+: +)?', r"\1", line)
        # Programs often write a fixed header, such as "//X,Y,Z", whatever parts the values.
        splits = [dialect.cells(text), Dialect(SPACES, ".").cells(re.sub(rf"{UNIT}|[,;|]", " ", text))]
        if dialect.separator == SPACES:
            splits[0] = [name.rstrip(",;") for name in splits[0]]
        if len(splits[0]) == width - 1 and _has_row_numbers(layout.sample):
            splits.insert(0, ["_", *splits[0]])  # R and pandas' to_string put no name above them
        for names in splits:
            fits = len(names) >= min(used, width) and not any(names[width:])
            if fits and _names_positions(names):
                layout.names = [restored(name) for name in names[:width]] + [""] * (width - len(names))
                layout.header = line
                return
        if line == above[-1] and len(splits[0]) == width and (unnamed := _placeholders(splits[0])):
            layout.names = unnamed
            return
        names = list(filter(None, splits[-2]))
        known = sum(map(is_known, names))
        # A title may open "x y z", and then the columns are in the usual order anyway.
        title = dialect.separator == SPACES and known < len(names) and names[:3] in candidates("points", names)
        if _names_positions(names) and not title and (2 * known > len(names) or dialect.separator != SPACES):
            misfit = misfit or f"its header names {len(names)} columns, but line {layout.start + 1} has {width}"
        elif line == above[-1] and len(names) == used:
            # Words parted by spaces may be a title, unless they open as a header does.
            is_header = dialect.separator != SPACES or _NO_POSITION.fullmatch(names[0])
            if known >= 2 or (used > 3 and is_header):
                misfit = f"its header ({', '.join(names[:12])}) does not say which columns are x, y and z"
    if misfit and not named:
        raise ValueError(f"{misfit}; {HINT}")
