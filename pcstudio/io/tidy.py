"""Undo what spreadsheets and locales do to the text of a table, so that one parser reads what is left."""

import re
from collections.abc import Callable
from functools import partial, reduce

Step = Callable[[str], str]

_LOOKALIKES = {"\u2212": "-", "\ufeff": "", "\xa0": " ", "\u202f": " ", "\u2019": "'"}
_LINES_JUDGED = 30
_DIGIT = re.compile(r"\d")
# A spreadsheet that did not split the rows holds each in one cell, and saves it quoted or padded.
_QUOTED_ROW = re.compile(r'(?m)^"((?:[^"\n]|"")*+)"[,;\t]*$')
_PADDED_ROW = re.compile(r"(?m)^(?:([^;\n]*+);+|([^,\n]*+),+)$")
_COMMA_SPACED_ROW = re.compile(r"(?=.*\d,\d)(-?\d+(,\d+)?, +){2,}-?\d+(,\d+)?,? *")
# Whole cells that cannot be read in another way: 1,234.5 or 1.234,5 or 1 234,5 or 1'234.5.
_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:\.\d{3})+,\d+|(?:[ ']\d{3})+[.,]\d+|(?:'\d{3})+)"
_GROUPED_CELL = re.compile(rf"""(?<![^;\t"\n])-?{_GROUPED}(?![^;\t"\n])|(?<![^,\n])-?\d+(?:'\d{{3}})+(?=[.,\n])""")
_MAY_HAVE_GROUPS = re.compile(r"""[;\t].*[;\t]|["']""")
_GROUP_MARK = re.compile(r"[ ']|[.,](?=.*[.,])")


def tidier(lines: list[str]) -> Step:
    """What to do to each run of whole lines of the file that opens with `lines`."""
    steps: list[Step] = [_plain_characters]
    rows = list(map(_plain_characters, filter(_DIGIT.search, lines)))
    judged = rows[len(rows) // 2 :][-_LINES_JUDGED:]

    def add(step: Step) -> None:
        steps.append(step)
        rows[:], judged[:] = map(step, rows), map(step, judged)

    if all(map(_QUOTED_ROW.fullmatch, judged)):
        add(_unquoted)
    if all(map(_PADDED_ROW.fullmatch, judged)):
        add(_unpadded)
    if any(map(_COMMA_SPACED_ROW.fullmatch, judged)) and not any("." in row for row in judged):
        add(lambda text: text.replace(", ", "; "))
    if any(map(_GROUPED_CELL.search, filter(_MAY_HAVE_GROUPS.search, rows))):
        add(partial(_GROUPED_CELL.sub, lambda match: _GROUP_MARK.sub("", match[0])))
    return reduce(lambda earlier, step: lambda text: step(earlier(text)), steps)


def _unquoted(text: str) -> str:
    # Rows that all end alike, with no quote inside, need no pattern, which would take longer than parsing them.
    rows = text[1 : text.rfind('"')].split(text[text.rfind('"') :] + '"') if text.endswith("\n") else []
    if text.startswith('"') and len(rows) == text.count("\n") == text.count('"') / 2 and _QUOTED_ROW.match(text):
        return "\n".join([*rows, ""])
    return _QUOTED_ROW.sub(lambda match: match[1].replace('""', '"'), text)


def _unpadded(text: str) -> str:
    for pad in ";,":
        ending = pad * text.count(pad, 0, text.find("\n")) + "\n"
        if pad in ending and pad not in (bare := text.replace(ending, "\n")):
            return bare
    return _PADDED_ROW.sub(r"\1\2", text)


def _plain_characters(text: str) -> str:
    """Only beside digits, so that names keep their typography."""
    if text.isascii():
        return text
    return re.sub(rf"[{''.join(_LOOKALIKES)}](?=[-\u2212]?\d)|\ufeff", lambda match: _LOOKALIKES[match[0]], text)
