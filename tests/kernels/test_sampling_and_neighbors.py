"""The contract of farthest_points and knn, on every backend."""

import numpy as np
import pytest
import torch

import pcstudio as pcs
from pcstudio import ops


def random_points(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 3)).astype(np.float32)


def lattice(side):
    return np.indices((side,) * 3).reshape(3, -1).T.astype(np.float32)


def squared(a, b):
    x, y, z = np.moveaxis((a - b) ** 2, -1, 0)
    return x + y + z


def slow_farthest(points, count):
    chosen, nearest = [0], np.full(len(points), np.inf, np.float32)
    while len(chosen) < count:
        nearest = np.minimum(nearest, squared(points, points[chosen[-1]]))
        nearest[chosen] = -1
        chosen.append(int(nearest.argmax()))
    return chosen


def slow_knn(queries, points, k):
    return np.argsort(squared(queries[:, None], points), axis=1, kind="stable")[:, :k].tolist()


def on(device, values):
    return torch.as_tensor(np.asarray(values)).to(device)


def test_farthest_points_by_hand(device):
    line = on(device, [[x, 0.0, 0.0] for x in (0, 1, 2, 10, 5)])
    assert ops.farthest_points(line, 5).tolist() == [0, 3, 4, 2, 1]


@pytest.mark.parametrize(
    ("clouds", "size", "count"), [(1, 1, 1), (2, 31, 31), (3, 33, 7), (2, 1025, 64), (2, 4097, 9), (1, 100_000, 6)]
)
def test_farthest_points_of_any_size(device, clouds, size, count):
    points = random_points(clouds, size)
    assert ops.farthest_points(on(device, points), count).tolist() == [slow_farthest(p, count) for p in points]


@pytest.mark.parametrize(
    "points",
    [lattice(7) - 3, (lattice(5) - 2) * 0.001, np.tile(random_points(4), (2, 1)), np.ones((40, 3), np.float32)],
)
def test_farthest_points_gives_ties_to_the_lower_index_and_never_repeats(device, points):
    chosen = ops.farthest_points(on(device, points), len(points)).tolist()
    assert chosen == slow_farthest(points, len(points))
    assert sorted(chosen) == list(range(len(points)))


@pytest.mark.parametrize("scale", [1, 0.01])
def test_farthest_points_leaves_no_hole_round_the_origin(device, scale):
    flat = (np.indices((15, 15, 1)).reshape(3, -1).T - (7, 7, 0)).astype(np.float32) * np.float32(scale / 7)
    chosen = ops.farthest_points(on(device, flat), 40).tolist()
    assert chosen == slow_farthest(flat, 40)
    assert [0, 0, 0] in flat[chosen].tolist()


def test_farthest_points_among_millions(device):
    points = np.zeros((2_100_000, 3), np.float32)
    points[[-1, 2**21], 0] = 3, -2
    assert ops.farthest_points(on(device, points), 4).tolist() == [0, len(points) - 1, 2**21, 1]


def test_knn_distances_are_not_squared(device):
    found = ops.knn(on(device, [[0.0, 0, 0]]), on(device, [[3.0, 4, 0], [0, 0, 0], [0, 0, 2]]), 3)
    assert found.indices.tolist() == [[1, 2, 0]]
    assert found.distances.tolist() == [[0, 2, 5]]


@pytest.mark.parametrize(
    ("clouds", "count", "size", "k"),
    [(1, 1, 1, 1), (2, 9, 31, 50), (3, 33, 33, 32), (2, 17, 1025, 110), (2, 5, 2049, 6), (1, 3, 100_000, 40)],
)
def test_knn_of_any_size(device, clouds, count, size, k):
    queries, points = random_points(clouds, count, seed=1), random_points(clouds, size)
    found = ops.knn(on(device, queries), on(device, points), k)
    assert found.indices.tolist() == [slow_knn(*pair, k) for pair in zip(queries, points, strict=True)]


@pytest.mark.parametrize("k", [1, 2, 5, 8, 30])
@pytest.mark.parametrize("points", [lattice(6), np.tile(random_points(9), (8, 1)), np.zeros((70, 3), np.float32)])
def test_knn_gives_ties_to_the_lower_index(device, points, k):
    assert ops.knn(on(device, points[::5]), on(device, points), k).indices.tolist() == slow_knn(points[::5], points, k)


@pytest.mark.parametrize("device", ["cuda-on-host:75"], indirect=True)
def test_older_gpus_reduce_with_shuffles(device):
    points = lattice(7)
    assert ops.farthest_points(points, 30).tolist() == slow_farthest(points, 30)
    assert ops.knn(points[::40], points, 9).indices.tolist() == slow_knn(points[::40], points, 9)


def test_packed_clouds_index_the_packed_rows(device):
    lengths, starts = [5, 40, 5, 2], [0, 5, 45, 50]
    points = random_points(sum(lengths))
    clouds = np.split(points, starts[1:])
    chosen = ops.farthest_points(on(device, points), 2, lengths=lengths)
    assert (chosen.cpu() - torch.tensor(starts)[:, None]).tolist() == [slow_farthest(cloud, 2) for cloud in clouds]

    found = ops.knn(on(device, points), on(device, points), 3, lengths=lengths)
    expected = [np.add(slow_knn(cloud, cloud, 3), start) for cloud, start in zip(clouds, starts, strict=True)]
    assert found.indices[:50].tolist() == np.concatenate(expected[:3]).tolist()
    assert found.indices[50:].tolist() == [[50, 51, -1], [51, 50, -1]]
    assert found.distances[50:, 2].isinf().all()

    some = ops.knn(on(device, points[[6, 51]]), on(device, points), 1, lengths=lengths, query_lengths=[0, 1, 0, 1])
    assert some.indices.tolist() == [[6], [51]]


def test_map_coordinates_and_a_far_outlier_lose_nothing(device):
    points = np.concatenate([random_points(60) * 0.01, [[1e6, 0, 0]]])
    moved = on(device, points + np.array([5e5, 4e6, 100]))
    found = ops.knn(moved[:60], moved, 4)
    assert found.indices.tolist() == slow_knn(points[:60], points, 4)
    assert found.distances.isfinite().all()
    assert ops.farthest_points(moved, 20).tolist() == slow_farthest(points, 20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.farthest_points(np.zeros((4, 2)), 1), r"\(N, 3\) or \(B, N, 3\), got \(4, 2\)"),
        (lambda: ops.farthest_points(np.zeros((0, 3)), 1), "cloud 0 of points is empty"),
        (lambda: ops.farthest_points(np.zeros((4, 3)), 5), "cannot sample 5 points from cloud 0, which has 4"),
        (lambda: ops.farthest_points(np.zeros((4, 3)), 1.5), "count must be a whole number"),
        (lambda: ops.farthest_points(np.zeros((4, 3)), 1, lengths=[1, 2]), "4 rows"),
        (lambda: ops.farthest_points([[[0, 0, 0]], [[0, np.nan, 0]]], 1), "cloud 1 of points must be finite"),
        (lambda: ops.farthest_points(np.full((2, 3), np.inf, np.float16), 1), "must be finite"),
        (lambda: ops.knn(np.full((1, 3), 1e30), np.zeros((4, 3)), 1), "queries must be finite"),
        (lambda: ops.knn(np.zeros((2, 4, 3)), np.zeros((3, 4, 3)), 1), "2 clouds but points in 3"),
        (lambda: ops.knn(np.zeros((4, 3)), np.zeros((4, 3)), 0), "k must be a whole number"),
        (lambda: ops.knn(torch.zeros(4, 3, device="meta"), torch.zeros(4, 3), 1), "one device"),
        (lambda: ops.knn(np.zeros((10**5, 3)), np.zeros((10**5, 3)), 10**5), "split them"),
        (lambda: pcs.backend("gpu").__enter__(), "backend must be one of"),
    ],
)
def test_bad_input_names_its_fault(call, message):
    with pytest.raises(ValueError, match=message):
        call()
