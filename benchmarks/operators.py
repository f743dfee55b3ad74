"""The public operators beside their fastest peers on the CPU, as a markdown table.

    python benchmarks/operators.py [OPERATOR ...] [--threads N] [--most POINTS] [--samples N] [--forms FORM ...]

Each cell gives our time and how many times faster that is than the best peer, which it names. Every time is the
best of a few runs and includes building any tree or grid. One thread is timed by the process's CPU time.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import fpsample
import numpy as np
import torch
from scipy.spatial import cKDTree
from timing import hardware

import pcstudio as pcs

BATCHES = [(1, 1000), (32, 1000), (1, 10_000), (8, 10_000), (1, 100_000), (1, 1_000_000)]
FORMS = ["uniform", "surface", "lidar"]
K = 16
MOST_QUERIES = 100_000
MOST_PAIRS = 2e7  # beyond this an exhaustive peer has long lost
SECONDS_OF_RUNS = 0.1

Calls = Iterator[tuple[str, Callable[[], object]]]  # ours first, then the peers


def cloud(form: str, size: int, seed: int = 0) -> np.ndarray:
    random = np.random.default_rng(seed)
    if form in ("lidar", "map"):  # 64 rings in scan order, which end on the ground or on walls
        ring, turn = np.divmod(np.arange(size) * 64 / size, 1)
        pitch, yaw = np.radians(2 - ring * 0.42), 2 * np.pi * turn
        wall = random.uniform(6, 70, 40)[(turn * 40).astype(int)]
        reach = np.minimum(wall, 1.73 / np.maximum(-np.tan(pitch), 1e-9)) + random.normal(0, 0.02, size)
        points = reach[:, None] * np.stack([np.cos(yaw), np.sin(yaw), np.tan(pitch)], 1)
    elif form == "surface":  # a torus, in no order
        major, minor = random.uniform(0, 2 * np.pi, (2, size))
        points = np.stack([(2 + np.cos(minor)) * np.cos(major), (2 + np.cos(minor)) * np.sin(major), np.sin(minor)], 1)
    else:
        points = random.random((size, 3))
    if form == "plane":
        points[:, 2] = 0
    if form == "duplicates":
        points = points[random.integers(size // 100, size=size)]
    if form == "outliers":
        points[:: size // 10] *= 1e6
    return points + np.array([4e6, 5e5, 0]) if form == "map" else points.astype(np.float32)


def usual_radius(points: np.ndarray) -> float:
    """Within which half of the points have K neighbours."""
    distinct = points[np.unique(points @ [1, math.e, math.pi], return_index=True)[1]]
    return pcs.ops.knn(points[:: len(points) // 100], distinct, K).distances[:, -1].median().item()


def each(work: Callable[[np.ndarray], object], batch: np.ndarray) -> Callable[[], object]:
    """A peer that takes one cloud at a time; a batch is spread over as many threads as we use."""
    if len(batch) == 1 or torch.get_num_threads() == 1:
        return lambda: [work(points) for points in batch]
    pool = ThreadPoolExecutor(torch.get_num_threads())
    return lambda: list(pool.map(work, batch))


def farthest_points(batch: np.ndarray, most: int) -> Calls:
    size = batch.shape[1]
    count = min(size // 4, most)
    yield "ours", lambda: pcs.ops.farthest_points(batch, count)
    # fpsample would round map coordinates to float32, and can then crash.
    near = (batch - batch[:, :1]).astype(np.float32) if batch.dtype == np.float64 else batch
    if size * count <= MOST_PAIRS:
        yield "fpsample", each(lambda points: fpsample.fps_sampling(points, count, 0), near)
    if size <= 100_000:
        yield "kd-tree", each(lambda points: fpsample.bucket_fps_kdtree_sampling(points, count, 0), near)
    middle = round(math.log2(min(size, 20 * count)) / 2)  # the best height is within one of this
    for height in range(middle - 1, middle + 2):
        yield "kd-line", each(lambda points, h=height: fpsample.bucket_fps_kdline_sampling(points, count, h, 0), near)


def _searches(batch: np.ndarray, ours: Callable[[np.ndarray], object], radius: float) -> Calls:
    step = max(1, batch.shape[1] // MOST_QUERIES)
    queries = batch if step == 1 else batch[:, ::step].copy()
    workers = torch.get_num_threads() if len(batch) == 1 else 1
    yield "ours", lambda: ours(queries)

    def with_tree(points: np.ndarray) -> object:
        tree = cKDTree(points, balanced_tree=False, compact_nodes=False)  # quicker than its defaults, build included
        return tree.query(points[::step], K, distance_upper_bound=radius, workers=workers)

    yield "cKDTree", each(with_tree, batch)
    if queries[..., 0].size * batch.shape[1] <= 2 * MOST_PAIRS:
        yield "cdist", lambda: torch.cdist(torch.from_numpy(queries), torch.from_numpy(batch)).topk(K, largest=False)


def knn(batch: np.ndarray) -> Calls:
    return _searches(batch, lambda queries: pcs.ops.knn(queries, batch, K), math.inf)


def radius_neighbors(batch: np.ndarray) -> Calls:
    radius = usual_radius(batch[0])
    return _searches(batch, lambda queries: pcs.ops.radius_neighbors(queries, batch, radius, K), radius)


def grid_subsample(batch: np.ndarray) -> Calls:
    cell = usual_radius(batch[0])
    yield "ours", lambda: pcs.ops.grid_subsample(batch, cell)

    def with_unique(points: np.ndarray) -> object:
        x, y, z = (axis - axis.min() for axis in np.floor(points.T / cell).astype(np.int64, order="C"))
        keys = (x * (y.max() + 1) + y) * (z.max() + 1) + z  # far quicker than unique(axis=0)
        _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return np.stack([np.bincount(inverse, axis) / counts for axis in points.T], 1), inverse

    yield "unique", each(with_unique, batch)


def seconds(work: Callable[[], object]) -> float:
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < SECONDS_OF_RUNS and len(times) < 30):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def compare(calls: Calls) -> str:
    (ours, _), *peers = [(seconds(work), name) for name, work in calls]
    best, name = min(peers)
    return f"{float(f'{ours * 1e3:.2g}'):g} ms, {best / ours:.1f}× {name}"


def main() -> None:
    operators: dict[str, Callable[[np.ndarray], Calls]] = {
        "farthest_points": lambda batch: farthest_points(batch, options.samples),
        **{work.__name__: work for work in (knn, radius_neighbors, grid_subsample)},
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*", default=list(operators))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--most", type=int, default=10**6, help="leave out larger clouds")
    parser.add_argument("--forms", nargs="+", default=FORMS, choices=[*FORMS, "plane", "duplicates", "outliers", "map"])
    parser.add_argument("--samples", type=int, default=10_000, help="the most farthest points to take")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(f"{hardware()}; {options.threads} threads. Samples: a quarter of the points, at most {options.samples:,}.")
    print(f"Queries: the points, at most {MOST_QUERIES:,}. k = limit = {K}; radius and cell hold about as many.\n")
    print("| Operator | Points |", " | ".join(options.forms), "|\n|---|---|" + "---|" * len(options.forms))
    for name in options.operators:
        for clouds, size in BATCHES:
            if size <= options.most:
                batches = (np.stack([cloud(form, size, seed) for seed in range(clouds)]) for form in options.forms)
                cells = " | ".join(compare(operators[name](batch)) for batch in batches)
                print(f"| `{name}` | {f'{clouds} × ' * (clouds > 1)}{size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
