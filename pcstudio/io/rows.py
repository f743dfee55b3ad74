"""Rows of numbers in the formats that have a header, and checks of what that header claims."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

# Below this, float32 keeps a tenth of a millimetre in metres.
_FLOAT32_REACH = 1000
_MICROSOFT_NAN = re.compile(rb"nan\(\w*\)|1[.,]#(?:IND|INF|QNAN)0*")
TAIL_BYTES = 1 << 13
_FEWEST_ALIKE = 4


def lines_of(body: bytes) -> list[bytes]:
    """The lines that are not blank. These formats part values by spaces, so a comma is a decimal comma."""
    check_last_number(body[-TAIL_BYTES:])
    if b"#" in body or b"(" in body:
        body = _MICROSOFT_NAN.sub(b"nan", body)
    return list(filter(bytes.strip, body.replace(b",", b".").splitlines()))


def check_last_number(tail: bytes) -> None:
    """Refuse text that ends inside a number, which shows where the rows above have a fixed number of decimals."""
    if not re.fullmatch(rb"[-+.,\de]", tail[-1:], re.IGNORECASE):
        return
    if b"." not in tail and re.search(rb"\d,\d+[;\t |]+-?\d", tail):
        tail = tail.replace(b",", b".")
    *above, last = tail.splitlines()
    *fractions, own = (re.findall(rb"(?i)\.\d*(?:e[-+]?\d*)?", line) for line in (*above, last))
    if not fractions or not fractions[-1] or not above[-1].endswith(fractions[-1][-1]) or last.endswith(b","):
        return
    usual, found = [*map(len, fractions[-1])], [*map(len, own)]
    alike = list(takewhile(lambda row: [*map(len, row)] == usual, reversed(fractions)))
    # A program that writes no more digits than a number needs would not have kept a final zero.
    fixed = any(len(text) == usual[-1] and text.endswith(b"0") for row in alike for text in row)
    if fixed and len(alike) >= _FEWEST_ALIKE and found[: len(usual) - 1] == usual[:-1] and found < usual:
        raise ValueError(
            f"it is truncated: its last line, {last[-80:].decode('latin-1')!r}, ends in fewer digits than the lines "
            "above. If that number is complete, end the file with a line break"
        )


def count_of(word: str, what: str) -> int:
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
