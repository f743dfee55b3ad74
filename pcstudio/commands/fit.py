"""`pcstudio fit`: from labelled shapes to a saved model."""

import shlex
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pcstudio import devices, npnet
from pcstudio.commands import saved
from pcstudio.commands.console import counted, printable
from pcstudio.commands.data import joined, load_shapes, names_of
from pcstudio.commands.outputs import check_output, is_model
from pcstudio.datasets.files import some


def run(
    data: str,
    output: Path,
    parts: bool,
    shapes: bool,
    everything: bool,
    preset: str,
    head: Literal["kernel", "bank"],
    rotation: str | None,
    keep_size: bool,
    seed: int,
    device: str | None,
    **loading: Any,
) -> None:
    if parts and shapes:
        raise ValueError("choose one of --parts and --shapes")
    if everything and loading["test_size"]:
        raise ValueError("choose one of --all and --test-size")
    check_output(output, is_model, "a saved model")
    devices.resolve(device)

    def estimator(for_parts: bool) -> Any:
        if not for_parts:
            encoder = npnet.ShapeEncoder.preset(preset, rotation=rotation, keep_size=keep_size)
            return npnet.ShapeClassifier(encoder, head, device=device, random_state=seed)
        if rotation or keep_size:
            raise ValueError("--rotation and --keep-size are for classifying shapes, not for parts")
        return npnet.PartSegmenter(npnet.PointEncoder.preset(preset), head, device=device, random_state=seed)

    estimator(parts)  # refuses bad options before a long load
    task = "parts" if parts else "shapes" if shapes else None
    train, test = load_shapes(data, task=task, random_state=seed, **loading)
    if everything:
        train, test = joined(train, test), test.subset([])
    if not len(train):
        raise ValueError(f"{data} has only test shapes; pass --all to fit on those")
    names = names_of(train)
    classes = np.unique(names).tolist()
    parts = parts or (len(classes) < 2 and train.parts is not None and not shapes)
    if not parts and len(classes) < 2:
        raise ValueError(f"a classifier needs two or more classes, and {data} has only {classes[0]!r}")

    model = estimator(parts)
    if parts:
        model.fit(train.points, train.parts, names)
        print(
            f"Fitted a part segmenter on {counted(len(train), 'shape')}, with {counted(len(model.classes_), 'part')}."
        )
        print(f"Leave-one-out instance mIoU on a sample of them: {model.cv_score_:.1%}")
    else:
        model.fit(train.points, names, train.groups)
        listed = printable(some(classes, 10))
        print(f"Fitted a classifier on {len(train):,} shapes of {len(classes):,} classes: {listed}.")
        print(f"Leave-one-out accuracy on them: {model.cv_score_:.1%}")
    saved.save(output, model, train, loading["up"])
    print(f"Saved {printable(output)}.")
    if len(test):
        command = ["pcstudio", "evaluate", str(output), data]
        command += [word for name in ("root", "columns") if loading[name] for word in (f"--{name}", str(loading[name]))]
        print(f"Left out {counted(len(test), 'test shape')}. To score them: {printable(shlex.join(command))}")
