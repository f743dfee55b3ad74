"""`pcstudio predict`: a table of classes, or clouds with a part for each point."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from pcstudio.cloud import Cloud
from pcstudio.commands import saved
from pcstudio.commands.console import counted, print_row, printable
from pcstudio.commands.inputs import Input, Reader, find_inputs
from pcstudio.commands.outputs import check_output, check_table_output, is_predicted_cloud, is_table
from pcstudio.io import SUFFIXES, write, write_table

COLUMNS = ("file", "label", "confidence", "novelty")
_FORMATS = (".ply", ".las", ".laz", ".npz", ".csv")


def run(
    model: Path,
    inputs: list[Path],
    output: Path | None,
    format: str | None,
    category: str | None,
    up: str | None,
    columns: str | None,
    device: str | None,
) -> int:
    fitted = saved.load(model, device)
    reader = Reader(up or fitted.up or "z", columns)
    if not fitted.segments:
        if format or category:
            raise ValueError(f"--format and --category are for part models, and {model} classifies whole shapes")
        check_table_output(output, COLUMNS)
        if found := find_inputs(inputs, reader, model, lambda path: is_table(path, COLUMNS)):
            _classify(fitted.model, [item.path for item in found], reader, output)
    elif output is None:
        raise ValueError("a part model writes clouds, so it needs -o FOLDER")
    elif found := find_inputs(inputs, reader, model, lambda path: _is_result_in(output, path)):
        _segment(fitted.model, _targets(found, output, format), reader, category)
        print(f"Wrote {counted(reader.done, 'cloud')} to {printable(output)}.")
    if reader.failed and reader.done:
        raise ValueError(f"{counted(reader.failed, 'input')} failed; the other {reader.done:,} were labelled")
    return int(reader.failed > 0)


def _classify(model: Any, paths: list[Path], reader: Reader, output: Path | None) -> None:
    encoder = saved.split_off_encoder(model)

    def label(clouds: list[Cloud]) -> Iterator[tuple]:
        descriptors = encoder.encode(clouds)
        chances = model.predict_proba(descriptors)
        return zip(model.classes_[chances.argmax(1)], chances.max(1), model.novelty(descriptors), strict=True)

    results = reader.results(paths, label, quiet=output is None)
    if output is None:
        longest = (max(len(printable(text)) for text in texts) for texts in (paths, [*model.classes_, COLUMNS[1]]))
        widths = [*longest, *map(len, COLUMNS[2:])]
        for path, _, (name, confidence, novelty) in results:
            if reader.done == 1:
                print_row(COLUMNS, widths, 2)
            print_row((path, name, f"{confidence:.3f}", f"{novelty:.2f}"), widths, 2)
    elif rows := [(os.fsencode(path).decode(errors="backslashreplace"), *result) for path, _, result in results]:
        write_table(output, pd.DataFrame(rows, columns=COLUMNS))
        print(f"Wrote {counted(len(rows), 'row')} to {printable(output)}.")


def _segment(model: Any, targets: dict[Path, Path], reader: Reader, category: str | None) -> None:
    known = {str(name): name for name in model.categories_}
    if category is not None and category not in known:
        raise ValueError(f"--category must be one of {', '.join(known)}, got {category!r}")

    def label(clouds: list[Cloud]) -> list[dict]:
        chances = model.predict_proba(clouds, None if category is None else [known[category]] * len(clouds))
        return [{"prediction": model.classes_[rows.argmax(1)], "confidence": rows.max(1)} for rows in chances]

    for path, cloud, fields in reader.results(list(targets), label):
        cloud.fields |= fields
        try:
            targets[path].parent.mkdir(parents=True, exist_ok=True)
            write(targets[path], cloud)
        except (ValueError, OSError) as error:
            reader.done -= 1
            reader.fail(path, error)


def _is_result_in(output: Path, path: Path) -> bool:
    return path.resolve().is_relative_to(output.resolve()) and is_predicted_cloud(path)


def _targets(inputs: list[Input], output: Path, chosen: str | None) -> dict[Path, Path]:
    """Each input's output file. All are checked before any is written."""
    if output.suffix.lower() in SUFFIXES and not output.is_dir():
        if len(inputs) > 1:
            raise ValueError(f"{len(inputs):,} inputs need a folder, and {output} is the name of one cloud")
        if output.suffix.lower() not in ([f".{chosen}"] if chosen else _FORMATS):
            raise ValueError(f"{output} must end in {f'.{chosen}' if chosen else ', '.join(_FORMATS)}")
        targets = [output]
    elif output.is_file():
        raise ValueError(f"{output} is a file; -o needs a folder")
    else:
        targets = [output / name for name in _names(inputs, chosen)]

    if clashes := [target for target, claims in Counter(targets).items() if claims > 1]:
        raise ValueError(f"two inputs would both be written to {clashes[0]}; rename one")
    sources = {_identity(item.path) for item in inputs if item.path.exists()}
    for target in targets:
        if target.exists():
            if _identity(target) in sources:
                raise ValueError(f"{target} is an input, and is never overwritten; give -o another place")
            check_output(target, is_predicted_cloud, "an earlier prediction")
    return {item.path: target for item, target in zip(inputs, targets, strict=True)}


def _names(inputs: list[Input], chosen: str | None) -> list[Path]:
    """Each input's place below the folder that holds them all. Where two would clash, they keep their old suffix."""
    top = os.path.commonpath([os.path.normpath(item.home.absolute()) for item in inputs])
    places = [Path(os.path.relpath(item.path, top)) for item in inputs]
    plain = [
        place.with_suffix(f".{chosen}" if chosen else place.suffix if place.suffix.lower() in _FORMATS else ".ply")
        for place in places
    ]
    claims = Counter(str(name).casefold() for name in plain)  # some file systems ignore case
    return [
        name if name == place or claims[str(name).casefold()] == 1 else Path(f"{place}{name.suffix}")
        for place, name in zip(places, plain, strict=True)
    ]


def _identity(path: Path) -> tuple[int, int]:
    """The same for every link to a file."""
    status = path.stat()
    return status.st_dev, status.st_ino
