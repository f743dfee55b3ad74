import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pcstudio as pcs
from pcstudio.npnet import PointEncoder, ShapeEncoder

SMALL = {"dim": 9, "k": 16, "stages": 3, "points": 128}


def blobs(count, size, seed=0):
    """Lopsided clouds without ties or symmetry."""
    random = np.random.default_rng(seed)
    return (random.random((count, size, 3)) ** 2 * [1.0, 0.6, 0.3] - 0.2).astype(np.float32)


def lattice():
    return np.indices((16, 8, 5)).reshape(3, -1).T * 0.1


def assert_close(got, expected, share=1e-4):
    np.testing.assert_allclose(got, expected, rtol=0, atol=share * np.abs(np.asarray(expected)).max())


def least_cosine(a, b):
    return ((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min()


@pytest.fixture(scope="module")
def golden(shared):
    return np.load(shared / "golden" / "npnet.npz")


def test_shape_descriptors_match_the_yardstick(device, yardstick):
    shapes = blobs(1, 1024)
    assert_close(
        ShapeEncoder(normalize=False, device=device).transform(shapes), yardstick.describe(torch.tensor(shapes))
    )


def test_point_descriptors_match_the_yardstick(device, yardstick):
    shapes = blobs(1, 1024)
    got = PointEncoder(normalize=False, device=device).transform(shapes)
    assert_close(got, yardstick.describe_points(torch.tensor(shapes)), 1e-3)


@pytest.mark.parametrize(("preset", "key", "cosine"), [("npnet", "npnet", 0.998), ("point-nn", "point_nn", 0.9999)])
def test_descriptors_match_the_authors_code(golden, preset, key, cosine):
    shapes = ShapeEncoder.preset(preset, normalize=False).transform(golden["shapes"])
    assert least_cosine(shapes, golden[f"{key}_descriptors"]) >= cosine
    points = PointEncoder.preset(preset, normalize=False).transform(golden["car"][None])[0, ::32]
    assert least_cosine(points, golden[f"{key}_point_descriptors"]) >= 0.999


@pytest.mark.parametrize(
    "encoder",
    [
        *(ShapeEncoder.preset(name, points=64, k=12, stages=2) for name in ("point-nn", "point-gn")),
        ShapeEncoder.preset("npnet-scanobjectnn-obj-bg", points=64, k=12, stages=2),
        ShapeEncoder(dim=9, k=12, stages=2, points=64, rotation="any", keep_size=True),
        PointEncoder(dim=12, k=12, stages=3, points=64),
    ],
    ids=["point-nn", "point-gn", "uncentred", "any", "points"],
)
def test_backends_agree(device, encoder):
    shapes = blobs(2, 90)
    got = encoder.set_params(device=device).transform(shapes)
    with pcs.backend("reference"):
        assert_close(got, encoder.set_params(device="cpu").transform(shapes), 1e-3)


@pytest.mark.parametrize("kind", [ShapeEncoder, PointEncoder])
def test_a_descriptor_has_the_same_bits_in_any_batch(kind, monkeypatch):
    shapes = [*blobs(5, 128), *blobs(2, 300), blobs(1, 7)[0] * 50, lattice()]
    encoder = kind(**SMALL, device="cpu")
    together = encoder.transform(shapes)
    monkeypatch.setattr("pcstudio.devices.memory_budget", lambda device: 3 * encoder.bytes_per_shape())
    backwards = encoder.transform(shapes[::-1])[::-1]
    for shape, expected, got in zip(shapes, together, backwards, strict=True):
        assert (encoder.transform([shape])[0] == expected).all() and (got == expected).all()


@pytest.mark.parametrize("points", [blobs(1, 128)[0], blobs(1, 50)[0], blobs(1, 6000)[0], lattice(), lattice()[:128]])
@pytest.mark.parametrize("kind", [ShapeEncoder, PointEncoder])
def test_units_place_and_row_order_do_not_matter(kind, points):
    order = np.random.default_rng(0).permutation(len(points))
    exact = points.astype(np.float64)
    variants = [exact * 1000, (exact * 1000).astype(np.float32), exact + np.array([5e5, 4e6, 300]), exact[order]]
    expected, *others, shuffled = kind(**SMALL).transform([points, *variants])
    for other in others:
        assert_close(other, expected, 2e-3)
    assert_close(shuffled, expected if kind is ShapeEncoder else expected[order])


def test_unnormalised_shapes_at_map_coordinates_keep_their_detail():
    shape = blobs(1, 128).astype(np.float64)
    shape -= shape.mean(1)
    encoder = ShapeEncoder(**SMALL, normalize=False)
    assert_close(encoder.transform(shape + np.array([5e5, 4e6, 0])), encoder.transform(shape))


@pytest.mark.parametrize("sides", [(5, 5, 5), (8, 4, 4), (16, 8, 5), (6, 6, 1)])
@pytest.mark.parametrize("rotation", ["yaw", "any"])
def test_symmetric_lattices_align_alike_in_any_units_and_order(rotation, sides):
    points = np.indices(sides).reshape(3, -1).T * 0.1
    variants = [np.random.default_rng(0).permutation(points), points * 1000, points + np.array([5e5, 4e6, 300])]
    expected, *others = ShapeEncoder(**SMALL, rotation=rotation).transform([points, *variants])
    for other in others:
        assert_close(other, expected, 2e-3)


def test_a_meshs_stray_vertices_do_no_harm():
    mesh = pcs.Cloud([[0, 0, 0], [1e-3, 0, 0], [0, 1e-3, 0], [1e14, 1e14, 0]], faces=[[0, 1, 2]])
    assert np.isfinite(PointEncoder(dim=12, points=8).transform(mesh)).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rotation", ["yaw", "any"])
def test_rotation_options_forget_the_pose(rotation, seed):
    turn = Rotation.from_euler("z", 1 + seed) if rotation == "yaw" else Rotation.random(random_state=seed)
    for shapes in (blobs(3, 128, seed), blobs(1, 700, seed), blobs(1, 9000, seed), blobs(1, 40, seed)):
        encoder = ShapeEncoder(**SMALL, rotation=rotation)
        assert_close(encoder.transform(shapes @ turn.as_matrix()), encoder.transform(shapes), 1e-3)


@pytest.mark.parametrize(
    "shape", [np.ones((1, 3)), np.full((500, 3), 4e6), blobs(1, 2)[0], np.outer(range(9), [0, 0, 1])]
)
@pytest.mark.parametrize(
    "encoder",
    [
        ShapeEncoder(**SMALL, keep_size=True),
        ShapeEncoder(**SMALL, normalize=False, centred=False),
        ShapeEncoder(**SMALL, rotation="any"),
        ShapeEncoder(dim=1, k=500, stages=9, points=3),
        PointEncoder(**SMALL),
    ],
)
def test_degenerate_shapes_give_finite_descriptors(encoder, shape):
    assert np.isfinite(encoder.transform([shape])[0]).all()


def test_a_mesh_is_sampled_over_its_surface():
    corners = np.array([[0, 0, 0], [2, 0, 0], [2, 1, 0], [0, 1, 0.0]])
    dense = np.random.default_rng(0).random((5000, 3)) * [2, 1, 0]
    mesh, surface, vertices = ShapeEncoder().transform(
        [pcs.Cloud(corners, faces=[[0, 1, 2], [0, 2, 3]]), dense, corners]
    )
    assert np.linalg.norm(mesh - surface) < 0.2 * np.linalg.norm(mesh - vertices)


def test_every_point_of_a_large_shape_gets_its_descriptor():
    points = blobs(1, 9000)[0]
    got = PointEncoder(**SMALL).transform(pcs.Cloud(np.concatenate([points, points])))
    assert got.shape == (18000, 9 * 15)
    assert (got[:9000] == got[9000:]).all()


def test_a_users_code_sees_one_shape_at_a_time():
    builtin, batches = pcs.npnet.position_code(), set()

    def own(vectors, width):
        batches.add(len(vectors))
        return builtin(vectors, width)

    shapes = blobs(3, 128)
    assert_close(ShapeEncoder(**SMALL, code=own).transform(shapes), ShapeEncoder(**SMALL).transform(shapes))
    assert batches == {1}
    with pytest.raises(ValueError, match=r"must return a tensor of shape \(1, 128, 9\), got \(1, 128, 3\)"):
        ShapeEncoder(**SMALL, code=lambda vectors, width: vectors).transform(shapes)


def test_fixed_sigma_and_blend_replace_the_adaptive_ones():
    vectors = torch.tensor([[[0.5, 0.0, 0.0], [0.0, 0.0, 0.0]]])
    got = pcs.npnet.position_code(fixed_sigma=0.5, fixed_blend=0.25)(vectors, 3)[0, 0]
    assert got.tolist() == pytest.approx([0.25 * np.exp(-0.5) + 0.75 * np.cos(1), 1, 1], rel=1e-5)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([np.ones((5, 3)), np.ones((0, 3))], "shape 1 is empty"),
        (np.ones((2, 0, 3)), "shape 0 is empty"),
        ([np.ones((5, 3)), np.ones((4, 3)), [[0, 0, 0], [0, np.nan, 0]]], "shape 2 must be finite.*row 1"),
        (np.where(np.arange(300)[:, None, None] == 299, np.inf, np.ones((300, 4, 3))), "shape 299 must be finite"),
        ([np.ones((5, 3)), np.ones((3, 5))], r"shape 1 must have shape \(N, 3\), got \(3, 5\)"),
        (np.ones((2, 5, 6)), r"\(B, N, 3\).*got shape \(2, 5, 6\)"),
        (np.ones((5, 3)), "put a single shape in a list"),
        (["chair.ply"], "shape 0 must be an .* array of numbers or a Cloud"),
        ("chair.ply", "got str"),
        ([], "got no shapes"),
    ],
)
@pytest.mark.parametrize("kind", [ShapeEncoder, PointEncoder])
def test_bad_shapes_are_named(kind, shapes, message):
    with pytest.raises(ValueError, match=message):
        kind(**SMALL).transform(shapes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "dim must be a whole number"),
        ({"k": 2.5}, "k must be a whole number"),
        ({"fixed_blend": 2}, "fixed_blend must be a finite number from 0 to 1"),
        ({"sigma0": float("nan")}, "sigma0 must be a finite number"),
        ({"code": "wavelet"}, "code must be one of"),
        ({"rotation": "roll"}, "rotation must be one of"),
        ({"dim": 1000, "stages": 10}, "at most 65,536"),
        ({"points": 200_000, "k": 100_000}, "lower points, k or dim"),
        ({"device": "cuda:99"}, "torch sees"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ShapeEncoder(**options).transform(blobs(1, 8))
