"""Rows of numbers in the formats that have a header, and checks of what that header claims."""

import re
from collections.abc import Sequence

import numpy as np

# Below this, float32 keeps a tenth of a millimetre in metres.
_FLOAT32_REACH = 1000
_MICROSOFT_NAN = re.compile(rb"nan\(\w*\)|1[.,]#(?:IND|INF|QNAN)0*")


def lines_of(body: bytes) -> list[bytes]:
    """The lines that are not blank. These formats part values by spaces, so a comma is a decimal comma."""
    if b"#" in body or b"(" in body:
        body = _MICROSOFT_NAN.sub(b"nan", body)
    return list(filter(bytes.strip, body.replace(b",", b".").splitlines()))


def count_of(word: str | bytes, what: str) -> int:
    if not (word.isascii() and word.isdigit()):
        raise ValueError(f"the header's count of {what} is {word!r}, not a whole number")
    return int(word)


def check_count(claimed: int, found: int, what: str) -> None:
    if found < claimed:
        raise ValueError(f"it is truncated, or its header is wrong: {claimed:,} {what} are promised, {found:,} found")
    if found > claimed:
        raise ValueError(f"its header is wrong: {claimed:,} {what} are promised, {found:,} found")


def check_nothing_follows(rest: bytes | memoryview) -> None:
    """Some writers pad a file; anything else after the last row is data that the header left out."""
    if bytes(rest).strip(b"\0 \r\n"):
        raise ValueError(f"its header is wrong: {len(rest):,} bytes follow the rows that it promises")


def parse_rows(lines: Sequence[bytes], what: str, width: int | None = None) -> np.ndarray:
    """A float64 table from lines of equal width; an error shows the first line that is not."""
    if not lines:
        return np.empty((0, width or 3))
    width = width or len(lines[0].split())
    try:
        table = np.loadtxt(lines, ndmin=2, comments=None, encoding="latin-1")
        if table.shape == (len(lines), width):
            return table
    except ValueError:
        pass
    for number, line in enumerate(lines, 1):
        if (found := len(parse_row(line, f"{what} {number:,}"))) != width:
            raise ValueError(f"{what} {number:,} is truncated or malformed: it has {found} values, not {width}")
    raise ValueError(f"a {what} holds something other than numbers")


def parse_row(line: bytes, what: str) -> list[float]:
    try:
        return list(map(float, line.split()))
    except ValueError:
        raise ValueError(f"{what} holds something other than numbers: {line[:80].decode('latin-1')!r}") from None


def narrowed(values: np.ndarray, declared: np.dtype) -> np.ndarray:
    """Numbers from text in their declared type, unless the text says more than that type holds."""
    if declared.kind == "f":
        return values if (np.abs(values) > _FLOAT32_REACH).any() else values.astype(declared)
    with np.errstate(invalid="ignore"):
        whole = values.astype(declared)
    return whole if (whole == values).all() else values
