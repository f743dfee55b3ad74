"""The arguments of the `pcstudio` command. Nothing heavy is imported here, so that --help is instant."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from pcstudio import __version__
from pcstudio.commands import console

_DATA = "a folder with one subfolder for each class, an .npz file, or a benchmark's name such as modelnet40"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    passed_on = {}
    if "lab" in arguments[:1] and "--" in arguments:
        cut = arguments.index("--")
        arguments, passed_on = arguments[:cut], {"jupyter_options": arguments[cut + 1 :]}
    options = vars(parser().parse_args(arguments or ["--help"]))
    return console.run(options.pop("command"), options.pop("traceback"), options | passed_on)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        console.complain(f"{message} (see {self.prog} --help)")
        self.exit(2)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="pcstudio", description="Classify and segment point clouds, without training.")
    top.add_argument("--version", action="version", version=f"pcstudio {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, describe in (
        ("lab", "copy the notebooks to a folder and open them in JupyterLab", _lab),
        ("fit", "make a model from labelled shapes", _fit),
        ("predict", "label files with a model", _predict),
        ("evaluate", "score a model on shapes that it was not fitted on", _evaluate),
        ("reproduce", "rerun a table of a paper, and print both sets of figures", _reproduce),
        ("doctor", "show the backend and versions, and check each kernel", _device),
    ):
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        describe(command.add_argument)
        command.add_argument("--traceback", action="store_true", help="on an error, show where it arose")
    return top


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("expected a path, got an empty one")
    return Path(text).expanduser()


def _device(add: Any) -> None:
    add("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")


def _files(add: Any, default_up: str) -> None:
    add("--up", choices=("y", "z"), help=f"the axis that points up in your files (default: {default_up})")
    add("--columns", metavar="NAMES", help='the columns of text files, as in "x y z intensity label"')


def _benchmarks(add: Any) -> None:
    add("--root", type=_path, metavar="FOLDER", help="where your copy of a benchmark is (default: the cache)")
    add("--download", action=argparse.BooleanOptionalAction, help="fetch a free benchmark (default: if no --root)")


def _lab(add: Any) -> None:
    add("folder", type=_path, nargs="?", default="pcstudio-notebooks", help="default: %(default)s")
    add("--copy-only", action="store_true", help="do not start JupyterLab")
    add("--no-browser", action="store_true", help="only print the address")
    add("--port", type=int, help="JupyterLab's port; its other options may follow a final --")


def _fit(add: Any) -> None:
    add("data", help=_DATA)
    add("-o", "--output", type=_path, required=True, metavar="MODEL", help="the file to save the model in")
    add("--parts", action="store_true", help="learn the label on each point")
    add("--shapes", action="store_true", help="learn each file's class (the default where there are classes)")
    add("--test-size", type=float, metavar="SHARE", help="hold out this share of a folder that has no test split")
    add("--all", action="store_true", dest="everything", help="fit on the test split too")
    add("--preset", default="npnet", help="the encoder: npnet (default), point-nn, point-gn, ...")
    add("--head", choices=("kernel", "bank"), default="kernel", help="default: %(default)s")
    add("--rotation", choices=("yaw", "any"), help="for shapes turned about the up axis, or in any pose")
    add("--keep-size", action="store_true", help="tell shapes apart by their real size too")
    add("--seed", type=int, default=0, help="for --test-size and the head (default: %(default)s)")
    _files(add, "z")
    _benchmarks(add)
    _device(add)


def _predict(add: Any) -> None:
    add("model", type=_path, help="a file saved by fit, or by model.save")
    add("inputs", type=_path, nargs="+", metavar="FILE_OR_FOLDER", help="folders are searched at any depth")
    add("-o", "--output", type=_path, help="a .csv file; for a part model, a folder, or one cloud file")
    add("--format", choices=("ply", "las", "laz", "npz", "csv"), help="of clouds (default: the input's, else ply)")
    add("--category", help="for a part model, the class of all the inputs (default: inferred)")
    _files(add, "as for fit")
    _device(add)


def _evaluate(add: Any) -> None:
    add("model", type=_path, help="a file saved by fit, or by model.save")
    add("data", help=_DATA)
    add("-o", "--output", type=_path, metavar="CSV", help="also write the table of classes here")
    add("--include-seen", action="store_true", help="also score shapes that the model may have been fitted on")
    _files(add, "as for fit")
    _benchmarks(add)
    _device(add)


def _reproduce(add: Any) -> None:
    add("table", nargs="?", help="npnet-1 to npnet-6; leave it out to list them")
    add("-o", "--output", type=_path, metavar="CSV", help="also write the figures here")
    _benchmarks(add)
    _device(add)
