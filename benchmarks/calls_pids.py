"""The public calls of pids and scenes, for calls.py. The usual input is a scene of 20,000 points, or 20 shapes.

Runs are two steps long: a step's cost does not depend on the data's size, and pids_speed.py times it.
"""

import tempfile
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pcstudio as pcs
from pcstudio import pids

Cases = Iterator[tuple[str, str, Callable[[], object]]]
CELL, LIMITS = 0.12, [12, 19, 26, 29, 30]
QUICK: Any = {"width": 0.5, "steps": 2}


def cases(scale: float) -> Cases:
    cloud = scene(round(20_000 * scale))
    with tempfile.TemporaryDirectory() as folder:
        yield from designs()
        yield from modules(cloud)
        yield from segmenter(cloud, Path(folder) / "model.pcs")
        yield from classifier(round(20 * scale))


def scene(size: int) -> pcs.Cloud:
    """Rolling ground in stripes of four classes. It has 40 points a m², so a larger scene is a wider one."""
    flat = np.random.default_rng(0).random((size, 2)) * (size / 40) ** 0.5
    return pcs.Cloud(np.c_[flat, 0.3 * np.sin(flat).sum(1)], flat[:, 0].astype(int) % 4)


def designs() -> Cases:
    design, given = pids.Architecture.named("nas"), "the NAS model"
    yield "Architecture.named, scaled", given, partial(pids.Architecture.named, "nas", 2)
    yield "Architecture.parse, str", given, lambda: pids.Architecture.parse(str(design))
    yield "Architecture.from_json, to_json", given, lambda: pids.Architecture.from_json(design.to_json())
    yield "Architecture.parameters", given, design.parameters
    yield "Architecture.macs", given, partial(design.macs, [56338, 24960, 7971, 2207, 628])
    yield "Network", given, pids.Network


def modules(cloud: pcs.Cloud) -> Cases:
    given = f"{len(cloud):,} points"
    build = partial(pcs.scenes.Pyramid.build, cloud.points, CELL, LIMITS)
    yield "Pyramid.build", given, build
    pyramid, values = build(), torch.rand(len(cloud), 16)
    yield "Pyramid.pooled", f"{given}, 16 channels", partial(pyramid.pooled, values, 0)
    yield "Pyramid.narrowed", given, partial(pyramid.narrowed, [2.0] * 5)
    around, features = pyramid.around(0), pyramid.pooled(values, 0)
    yield "Neighborhood", given, partial(pids.Neighborhood, around.queries, around.points, around.indices)

    def both_ways(layer: torch.nn.Module) -> None:
        layer(features, around).sum().backward()

    gated = pids.PointInteraction(16, radius=2.5 * CELL, order=2)
    for layer in (gated, pids.KPConv(16, 16, radius=2.5 * CELL), pids.PointOperator(16, 16, radius=2.5 * CELL)):
        yield f"{type(layer).__name__}, forward and backward", f"{given}, 16 channels", partial(both_ways, layer)
    yield "PointInteraction.influences", given, partial(gated.influences, around)
    yield "PointInteraction.gain", given, partial(gated.gain, around)
    network = pids.Network(in_features=16, cell=CELL).eval()
    yield "Network.forward", given, partial(torch.no_grad()(network), features, pyramid)


def segmenter(cloud: pcs.Cloud, path: Path) -> Cases:
    name, given = "pids.SceneSegmenter", f"{len(cloud):,} points"
    model = pids.SceneSegmenter(batch_points=2000, **QUICK)
    yield f"{name}.fit", f"{given}, 2 steps", partial(copy(model).fit, cloud)
    many = [scene(2000)] * (len(cloud) // 2000)
    yield f"{name}.fit, many scenes", f"{len(many)} of 2,000 points, 2 steps", partial(copy(model).fit, many)
    model.fit(cloud)
    yield f"{name}.fine_tune", f"{given}, 2 steps", partial(model.fine_tune, cloud, freeze=True)
    for call in ("predict", "predict_proba", "transform", "evaluate"):
        yield f"{name}.{call}", given, partial(getattr(model, call), cloud)
    yield f"{name}.predict, tiles", given, partial(model.predict, cloud, tile_points=len(cloud) // 2)
    yield f"{name}.predict, 2 votes", given, partial(copy(model).set_params(votes=2).predict, cloud)
    model.save(path)
    yield f"{name}.save", "NAS at half width", partial(model.save, path)
    yield f"{name}, load", "NAS at half width", partial(pcs.load, path)


def classifier(count: int) -> Cases:
    name, given = "pids.ShapeClassifier", f"{count} shapes"
    labels = np.arange(count) % 2
    shapes = np.random.default_rng(0).normal(size=(count, 1024, 3))
    shapes /= np.linalg.norm(shapes, axis=2, keepdims=True)
    shapes[labels == 1, :, 2] *= 0.3
    model = pids.ShapeClassifier(batch_size=4, **QUICK)
    yield f"{name}.fit", f"{given}, 2 steps", partial(copy(model).fit, shapes, labels)
    model.fit(shapes, labels)
    yield f"{name}.fine_tune", f"{given}, 2 steps", partial(model.fine_tune, shapes, labels, freeze=True)
    for call in ("predict", "predict_proba", "transform"):
        yield f"{name}.{call}", given, partial(getattr(model, call), shapes)
    yield f"{name}.score", given, partial(model.score, shapes, labels)
