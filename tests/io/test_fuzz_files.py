"""A damaged file of any format gives a sound cloud, or an error that names it."""

import io

import laspy
import numpy as np
import pytest
from fuzzing import mutated, odd_npy, pick, survive
from test_read_formats import FILES, XYZ, npy, npz, ply

import pcstudio as pcs


def laz(point_format):
    data = laspy.create(point_format=point_format)
    data.add_extra_dims([laspy.ExtraBytesParams("score", "f4"), laspy.ExtraBytesParams("turn", "3i2")])
    data.x, data.y, data.z = XYZ.T
    data.write(stream := io.BytesIO(), do_compress=True)
    return stream.getvalue()


SEEDS = FILES | {
    "extra.laz": laz(1),
    "layered.laz": laz(7),
    "strips.ply": ply("ascii").replace(b"face 2\nproperty uchar flag", b"tristrips 2").replace(b"\n9 ", b"\n"),
    "lists.ply": ply("ascii").replace(b"float scalar_Classification", b"list uchar int red").replace(b" 7", b" 1 7"),
    "normals.obj": b"v 0 0 0 1 0 0\nv 2 0 0 0 1 0\nv 1 1 0 0 0 1\nv 2 2 0 1 1 1\nv 0 2 0 0 0 0\nvn 0 0 1\n"
    b"f 1//1 2//1 3//1 4//1 5//1\n",
    "colours.off": b"CNOFF\n3 1 0\n" + b"1 2 3 0 0 1 10 20 30 255\n" * 3 + b"3 0 1 2\n",
    "named.npy": npy(np.rec.fromarrays([*XYZ.T, np.arange(20), np.arange(20)], names="x,y,z,label,rgb")),
    "plain.xyz": b"Site 4\n" + b"".join(b"%.3f %.3f %.3f 0 0 1 10 20 30 2\n" % tuple(row) for row in XYZ),
    "quoted.csv": b'"//X,Y,Z,R,G,B,code[0],code[1]";;\r\n' + b'"1.5,2.5,3.5,1,20,30,4,5";;\r\n' * 6,
    "indexed.tsv": b"\t0\t1\t2\tlabel\n" + b"".join(b"%d\t1.234,5\t2,5\t3,5\t1\n" % row for row in range(6)),
}
ARRAYS = {"points": XYZ, "labels": np.arange(20), "faces": np.array([[0, 1, 2, 3]]), "colors": np.ones((20, 4))}


def check_sound(cloud):
    pcs.Cloud(cloud.points, cloud.labels, cloud.faces, cloud.fields)
    assert np.isfinite(cloud.points).all()


@pytest.mark.parametrize("name", SEEDS)
def test_damaged_bytes(tmp_path, name):
    def attempt(rng):
        (tmp_path / name).write_bytes(mutated(SEEDS[name], rng))
        check_sound(pcs.read(tmp_path / name))

    survive(60, attempt, name)


def test_arrays_of_any_shape_and_type_in_an_intact_archive(tmp_path):
    def attempt(rng):
        members = {name: npy(array) for name, array in ARRAYS.items()}
        name = pick([*ARRAYS, "normals", "intensity", "rgb", "x", "code[0]"], rng)
        members[name] = odd_npy(ARRAYS.get(name, XYZ), rng)
        (tmp_path / "a.npz").write_bytes(npz(**members))
        (tmp_path / "a.npy").write_bytes(members[name])
        check_sound(pcs.read(tmp_path / pick(["a.npz", "a.npz", "a.npy"], rng)))

    survive(400, attempt, "a.np")
