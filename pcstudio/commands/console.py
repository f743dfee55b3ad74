"""How commands speak: results on stdout, and each warning or error as one line on stderr."""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

# The library's messages name its keywords. These are the same options as a user of the command types them.
_FLAGS = {
    r"\bload\('([\w-]+)', root=('.*?')\)": r"\1 --root \2",
    r"\bdownload=True": "--download",
    r"\b(root|columns|device)=(?=['\"])": r"--\1 ",
    r"\b(root|columns)=(?=[ .,]|$)": r"--\1",
    r"\btest_size\b(?= must|;)": "--test-size",
    r"\brandom_state(?= must)": "--seed",
}


def run(command: str, traceback: bool, options: dict[str, Any]) -> int:
    """Call a command's `run`, which returns an exit status or None for success."""
    said: set[str] = set()

    def warn_once(message: object, *_: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            complain(message, "warning")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has γ, or a class's own script
    with warnings.catch_warnings():
        warnings.showwarning = warn_once  # type: ignore[assignment]
        try:
            status = import_module(f"pcstudio.commands.{command}").run(**options)
            sys.stdout.flush()
            return status or 0
        except BrokenPipeError:  # as in `pcstudio predict ... | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except KeyboardInterrupt:
            complain("interrupted")
            return 130
        except Exception as error:
            if traceback:
                raise
            complain(reason(error))
            return 1


def reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | TypeError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (--traceback shows where)"


def complain(message: object, kind: str = "error") -> None:
    text = " ".join(line.strip() for line in str(message).splitlines())
    for keyword, flag in _FLAGS.items():
        text = re.sub(keyword, flag, text)
    print(f"pcstudio: {kind}: {printable(text)}", file=sys.stderr)


def printable(value: object) -> str:
    """Control characters are spelt out, so that a file's name cannot steer the terminal or forge a row."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(value))


def counted(count: int, thing: str, plural: str = "") -> str:
    return f"{count:,} {thing if count == 1 else plural or thing + 's'}"


def print_row(cells: Iterable[object], widths: Sequence[int], text_columns: int) -> None:
    """The first `text_columns` cells are set left, and the rest right."""
    padded = [
        format(printable(cell), f"{'<' if column < text_columns else '>'}{width}")
        for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
    ]
    print("  ".join(padded).rstrip())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    lines = [header, *rows]
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        print_row(line, widths, text_columns)
