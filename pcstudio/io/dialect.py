"""How a text table parts its cells and writes its numbers."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

SPACES = " "
_OLD_MICROSOFT = product(("", "-"), ("IND", "INF", "QNAN"), (0, 8))
# As C, NumPy, R, spreadsheets, databases and Microsoft's C write a missing number.
MISSING = {"nan", "-nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-nan(ind)", "nan(ind)"}
MISSING |= {f"{sign}1.#{kind}".ljust(len(sign) + width, "0") for sign, kind, width in _OLD_MICROSOFT}
MISSING |= {"#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?"}


@cache
def _number(decimal: str) -> re.Pattern[str]:
    digits = r"(\d++\.?\d*|\.\d+)" if decimal == "." else r"(\d+|\d*,\d+)"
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
                yield list(map(str.strip, cells))
        except csv.Error as error:
            raise ValueError(f"it is not a table of points ({error})") from error

    def cells(self, line: str) -> list[str]:
        return next(self.rows([line]))

    def is_number(self, cell: str) -> bool:
        return cell in MISSING or _number(self.decimal).fullmatch(cell) is not None
