"""Stream the rows of a text table to the parser, without the lines among them that are not points."""

import io
import re
from collections.abc import Iterator
from typing import TextIO

from pcstudio.io.layout import COUNT, PADDING, Layout

_BLOCK = 1 << 18
_CONTROLS = bytes(code for code in (*range(32), 127) if code not in b"\t\n\r\x1a")
# A byte that is not UTF-8 arrives as the text \xNN, or was saved as U+FFFD.
_DAMAGED_LINE = re.compile(rf"(?m)^.*?([{re.escape(_CONTROLS.decode())}\ufffd]|\\x).*")
_MAX_DAMAGED = 10


class Body(io.TextIOBase):
    """The text from the first row of points on. Other lines are emptied, so that line numbers still hold.

    Attributes:
        promised: the sum of the count lines, if the file opens with one; Leica's PTS has one to each scan.
        damaged: numbers of the lines dropped for a stray byte among `numbers_only`, as S3DIS has a few.
        separators: how many of them the rows hold.
    """

    def __init__(self, stream: TextIO, layout: Layout, *, numbers_only: bool) -> None:
        stream.seek(0)
        for _ in range(layout.start):
            stream.readline()
        self.promised = layout.count
        self.damaged: list[int] = []
        self.separators = 0
        self._stream = stream
        self._tidy = layout.tidy
        self._numbers_only = numbers_only
        self._separator = layout.dialect.separator
        self._lines_read = layout.start
        self._quotes = 0
        others = [PADDING, layout.comment, *([re.escape(layout.header)] if layout.header else [])]
        others += [] if layout.count is None else [COUNT]
        # The lookahead passes over most rows of points at a glance.
        self._other_line = re.compile(rf"\n(?!-?\d+[^\n\d][-\d])(?:{'|'.join(others)})(?=\n)")

    def read(self, size: int | None = None, /) -> str:
        """The next few whole lines, whatever `size`."""
        block = self._stream.read(_BLOCK) + self._stream.readline()
        if not block:
            return ""
        block = self._emptied("\n" + self._tidy(block.removesuffix("\n") + "\n"))[1:]
        if self._numbers_only and (not block.isascii() or "\\" in block or _has_controls(block)):
            block = _DAMAGED_LINE.sub(self._dropped, block)
        self._lines_read += block.count("\n")
        self.separators += block.count(self._separator)
        return block

    def lines(self) -> Iterator[str]:
        for block in iter(self.read, ""):
            yield from io.StringIO(block)

    def _emptied(self, block: str) -> str:
        parts, at = [], 0
        for match in self._other_line.finditer(block):
            parts.append(block[at : match.start()])
            at = match.start()
            self._quotes += parts[-1].count('"')
            if self._quotes % 2:  # a line break inside a quoted cell
                continue
            if self.promised is not None and match[1]:
                self.promised += int(match[1])
            parts.append("\n")
            at = match.end()
        parts.append(block[at:])
        if '"' in parts[-1]:
            self._quotes += parts[-1].count('"')
        return "".join(parts)

    def _dropped(self, match: re.Match[str]) -> str:
        self.damaged.append(self._lines_read + match.string.count("\n", 0, match.start()) + 1)
        if len(self.damaged) > _MAX_DAMAGED or match[0].count("\0") > 1:
            raise ValueError(f"it is damaged: there is binary data from line {self.damaged[0]:,} on")
        return ""


def _has_controls(text: str) -> bool:
    return len(text.encode().translate(None, _CONTROLS)) < len(text)  # far quicker than a pattern
