"""Rewrite docs/api.md from the docstrings of every name in a public module's `__all__`."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import pcstudio as pcs

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = ("ops", "datasets", "npnet", "scenes", "pids", "search", "metrics", "plots", "widgets")
INTRODUCTION = """# API reference

`import pcstudio as pcs`. Estimators also have scikit-learn's `get_params` and `set_params`.
`python tests/refresh_reference.py` makes this page from the docstrings.
"""


def text():
    parts = [INTRODUCTION, " · ".join(f"[{name}](#pcs{name})" for name in MODULES) + "\n"]
    for title, module in [("pcs", pcs), *((f"pcs.{name}", getattr(pcs, name)) for name in MODULES)]:
        parts.append(f"## {title}\n")
        for name in sorted(module.__all__, key=str.lower):
            if callable(thing := getattr(module, name)):
                parts += [f"### {title}.{name}\n", f"`{name}{signature(thing)}`\n", prose(thing), members(thing)]
    return "\n".join(filter(None, parts))


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("pcstudio")


def signature(thing):
    """As written in the source, without annotations, so that no library's version shows."""
    owner = thing.__init__ if inspect.isclass(thing) else inspect.unwrap(thing)
    if not is_ours(owner) or owner.__code__.co_filename.startswith("<"):  # a dataclass or a named tuple
        return f"({', '.join(inspect.signature(thing).parameters)})"
    arguments = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0].args
    for node in ast.walk(arguments):
        node.annotation = None
    arguments.args = [argument for argument in arguments.args if argument.arg not in ("self", "cls")]
    return f"({ast.unparse(arguments)})"


def prose(thing):
    """A docstring as Markdown: each entry under a heading such as "Args:" becomes an item."""
    words = inspect.cleandoc(thing.__doc__ or "")
    words = re.sub(r"^(Args|Attributes|Returns|Raises):\n", r"\1:\n\n", words, flags=re.MULTILINE)
    words = re.sub(r"^    ([\w*, ]+): ", r"- `\1`: ", words, flags=re.MULTILINE)
    return re.sub(r"^ {8}", "  ", words, flags=re.MULTILINE) + "\n" if words else ""


def members(kind):
    lines = []
    classes = [base for base in kind.__mro__ if is_ours(base)] if inspect.isclass(kind) else []
    for name in dict.fromkeys(name for base in classes for name in vars(base) if not name.startswith("_")):
        versions = [vars(base)[name] for base in classes if name in vars(base)]
        functions = [
            getattr(v, "fget", None) or getattr(v, "func", None) or getattr(v, "__func__", v) for v in versions
        ]
        if inspect.isfunction(functions[0]):
            call = signature(functions[0]) if callable(getattr(kind, name)) else ""
            words = next(filter(None, map(prose, filter(inspect.isfunction, functions))), "")
            lines.append(f"- `.{name}{call}`" + (f": {textwrap.indent(words, '  ').strip()}" if words else ""))
    return "Members:\n\n" + "\n".join(lines) + "\n" if lines else ""


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
