"""Times the fused encoders beside plain-torch baselines in one run, and prints the ratios.

python benchmarks/speed.py [--quick]

The baselines are the reference backend and, where PCSTUDIO_SHARED (default ../shared) has one, the
independent yardstick. Each baseline gets its best of several batch sizes, and every time is a best of several.
"""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import torch
from timing import DEVICE, ON_GPU, best_seconds, hardware, load_yardstick
from torch import Tensor

import pcstudio as pcs
from pcstudio.npnet import PartSegmenter, PointEncoder, ShapeEncoder
from pcstudio.shapes.inputs import Shapes

BATCH = 4096 if ON_GPU else 128
BASELINE_BATCHES = (32, 128) if ON_GPU else (1, 3)
OTHER_SETTINGS: list[dict[str, Any]] = [
    {"dim": 9},
    {"dim": 72},
    {"k": 16},
    {"k": 160},
    {"points": 512},
    {"points": 4096},
    {"dim": 9, "k": 16},
]
Work = Callable[[Tensor], object]


def seconds_per_shape(work: Work, shapes: Tensor, runs: int = 4) -> float:
    return best_seconds(lambda: work(shapes), runs) / len(shapes)


def compare(name: str, work: Work, yardstick: Work | None, shapes: Tensor) -> None:
    def reference(batch: Tensor) -> None:
        with pcs.backend("reference"):
            work(batch)

    ours = seconds_per_shape(work, shapes)
    line = f"{name:<28}{ours * 1e3:9.3f} ms"
    for label, baseline in (("reference", reference), ("yardstick", yardstick)):
        if baseline:
            theirs = min(seconds_per_shape(baseline, shapes[:count], 2) for count in BASELINE_BATCHES)
            line += f"   {label} {theirs * 1e3:8.2f} ms {theirs / ours:6.1f}×"
    print(line, flush=True)


def scaling(shapes: Tensor, threads: int) -> float:
    """The median over alternating pairs of runs, since a shared processor's speed drifts."""

    def on(count: int) -> float:
        torch.set_num_threads(count)
        return seconds_per_shape(ShapeEncoder().encode, shapes, 1)

    return statistics.median(on(1) / on(threads) for _ in range(15))


def main(quick: bool) -> None:
    yardstick, threads = load_yardstick("npnet"), torch.get_num_threads()
    print(f"{hardware()}; times per shape")
    data = pcs.datasets.load("procedural", points=4096)[0]
    rows = torch.randperm(len(data), generator=torch.Generator().manual_seed(0)).repeat(BATCH)[:BATCH]
    pool = torch.as_tensor(data.points)[rows].to(DEVICE)
    usual = pool[:, :1024].contiguous()
    segmenter = PartSegmenter().fit(data.points[:8, :1024], data.parts[:8, :1024], [0] * 8)

    def compare_shapes(name: str, points: int = 1024, **options: Any) -> None:
        theirs = yardstick and (lambda batch: yardstick.describe(batch, **options))
        compare(name, ShapeEncoder(points=points, **options).encode, theirs, pool[:, :points].contiguous())

    def point_descriptors(batch: Tensor) -> object:
        if ON_GPU:  # left on the device, as the baselines' are
            return sum(1 for _ in PointEncoder().pieces(Shapes(batch), range(len(batch))))
        return PointEncoder().transform(batch)

    for count in [threads] if ON_GPU else sorted({1, threads}):
        torch.set_num_threads(count)
        print(f"\n{count} CPU threads")
        compare_shapes("shape descriptors")
        print(f"{'one shape alone':<28}{seconds_per_shape(ShapeEncoder().transform, usual[:1], 50) * 1e3:9.3f} ms")
        theirs = yardstick and yardstick.describe_points
        compare("point descriptors", point_descriptors, theirs, usual[: BATCH // 4])
        compare("part labels, with the head", segmenter.predict, theirs, usual[: BATCH // 4])
    for options in [] if quick else OTHER_SETTINGS:
        compare_shapes(", ".join(f"{name}={value}" for name, value in options.items()), **options)
    if threads > 1 and not ON_GPU:
        print(f"\nShape descriptors are {scaling(usual, threads):.2f}× as fast on {threads} threads as on one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="the default settings only")
    main(parser.parse_args().quick)
