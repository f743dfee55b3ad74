"""Files as other programs wrote them."""

import json

import laspy
import numpy as np
import pytest

import pcstudio as pcs


@pytest.fixture
def formats(shared):
    return shared / "data" / "formats"


def test_every_sample_has_its_count_and_box(formats):
    expected = json.loads((formats / "expected.json").read_text())
    assert len(expected) >= 23
    for name, facts in expected.items():
        cloud = pcs.read(formats / name)
        assert (len(cloud), cloud.dropped) == (facts["finite_points"], facts["points"] - facts["finite_points"]), name
        box = [cloud.points.min(axis=0), cloud.points.max(axis=0)]
        np.testing.assert_allclose(box, [facts["bbox_min"], facts["bbox_max"]], rtol=0, atol=1e-7, err_msg=name)
        if "triangles" in facts:
            assert len(cloud.faces) == facts["triangles"], name


def test_samples_cut_short_are_refused(formats, tmp_path):
    for sample in formats.iterdir():
        if sample.suffix in (".ply", ".pcd", ".off", ".stl", ".las", ".laz", ".pts"):
            data = sample.read_bytes().rstrip(b"\0")
            for end in (len(data) // 2, data.rfind(b"\n", 0, -20) + 1, 30):
                (tmp_path / sample.name).write_bytes(data[:end])
                with pytest.raises(ValueError, match=sample.name):
                    pcs.read(tmp_path / sample.name)


def test_las_laz_and_pcd_of_one_survey_agree(formats):
    raw = laspy.read(formats / "laspy_simple.las")
    for name in ("laspy_simple.las", "laspy_simple.laz", "pdal_autzen-utm.pcd"):
        cloud = pcs.read(formats / name)
        np.testing.assert_array_equal(cloud.labels, raw.classification)
        np.testing.assert_array_equal(cloud.fields["intensity"], raw.intensity)
        np.testing.assert_array_equal(cloud.fields["colors"], np.column_stack([raw.red, raw.green, raw.blue]))


def test_columns_without_a_header(formats, shared):
    leica = pcs.read(formats / "pdal_autzen.pts")
    assert (leica.fields["intensity"][0], *leica.fields["colors"][0]) == (-1613, 52, 70, 64)
    assert pcs.read(formats / "trimesh_points_cloudcompare.xyz").fields["colors"][0].tolist() == [117, 73, 49]
    native = shared / "data" / "native"
    for pattern, fields, labelled in (
        ("shapenetcore*/0*/*.txt", ["normals"], True),
        ("modelnet40_normal_resampled/*/*.txt", ["normals"], False),
        ("S3DIS/*/*/Annotations/*.txt", ["colors"], False),
    ):
        clouds = [pcs.read(file) for file in native.glob(pattern)]
        assert clouds
        assert all(list(cloud.fields) == fields and (cloud.labels is not None) == labelled for cloud in clouds)


def test_kitti_scan_finds_its_labels_and_writes_them_back(shared, tmp_path):
    sequence = shared / "data" / "semantickitti" / "sequences" / "08"
    cloud = pcs.read(sequence / "velodyne" / "000000.bin")
    assert 40 in cloud.labels  # road
    pcs.write(tmp_path / "scan.label", cloud)
    assert (tmp_path / "scan.label").read_bytes() == (sequence / "labels" / "000000.label").read_bytes()
