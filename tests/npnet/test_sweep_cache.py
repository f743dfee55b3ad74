import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pcstudio as pcs
from pcstudio.npnet import sweep
from pcstudio.npnet.encoding import codes
from pcstudio.npnet.sweeps import cache as sweep_cache
from pcstudio.npnet.sweeps.bench import Bench
from pcstudio.progress import reporting_to

SMALL = {"points": 64, "dim": 6, "k": 8, "stages": 1}


@pytest.fixture
def data():
    return pcs.datasets.load(train_per_class=3, test_per_class=2, points=64)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PCSTUDIO_CACHE", str(tmp_path))
    return tmp_path / "sweeps"


@pytest.fixture
def scored(monkeypatch):
    """The k of each setting that was really computed."""
    calls, score = [], Bench._score
    monkeypatch.setattr(Bench, "_score", lambda bench, *rest: calls.append(rest[0].encoder.k) or score(bench, *rest))
    return calls


def test_an_interrupted_sweep_resumes(data, scored):
    def interrupt(task, done, total):
        if done == 2:
            raise KeyboardInterrupt

    grid = SMALL | {"k": [4, 8, 12]}
    with reporting_to(interrupt), pytest.raises(KeyboardInterrupt):
        sweep(*data, **grid)
    resumed = sweep(*data, **grid)
    pd.testing.assert_frame_equal(sweep(*(side.subset(slice(None)) for side in data), **grid), resumed)
    assert scored == [4, 8, 12]


def test_any_change_of_data_settings_or_code_is_a_miss(data, scored, monkeypatch):
    train, test = data

    def nudge(array):
        array[-1] += 1 if array.dtype.kind == "f" else -1

    changes = [
        lambda: nudge(train.points[3, 2]),
        lambda: nudge(test.points[-1, -1]),
        lambda: nudge(train.labels),
        lambda: nudge(test.labels),
        lambda: setattr(train, "groups", np.arange(len(train)) // 2),
        lambda: monkeypatch.setattr(sweep_cache, "CODE_VERSION", "another"),
        lambda: monkeypatch.setitem(SMALL, "penalty", 1.0),
        lambda: monkeypatch.setitem(SMALL, "normalize", False),
    ]
    sweep(train, test, **SMALL)
    for count, change in enumerate(changes, 2):
        change()
        sweep(train, test, **SMALL)
        assert len(scored) == count


def test_every_module_that_a_sweep_runs_is_part_of_the_codes_version(data):
    called, before = set(), sys.getprofile()
    sweep(*data, **SMALL, cache=False)  # so that nothing is imported or compiled while it is watched
    sys.setprofile(lambda frame, *_: called.add(frame.f_globals.get("__name__", "")))
    try:
        sweep(*data, **SMALL, cache=False)
    finally:
        sys.setprofile(before)
    ours = {name for name in called if name.startswith("pcstudio.")} - {"pcstudio.datasets.sets"}  # data are hashed
    assert "pcstudio.shapes.sampling" in ours
    assert {Path(sys.modules[name].__file__) for name in ours} <= set(sweep_cache.sources())


def test_a_meshs_faces_are_part_of_its_name(scored):
    corners = np.random.default_rng(0).normal(size=(4, 5, 3))
    for faces in ([[0, 1, 2]], [[2, 3, 4]], [[2, 3, 4]]):
        meshes = [pcs.Cloud(points, faces=faces) for points in corners], [0, 0, 1, 1]
        sweep(meshes, meshes, **SMALL)
    assert len(scored) == 2


def test_users_own_codes_no_seed_and_cache_false_leave_nothing(data, folder, monkeypatch):
    def ramp(vectors, width):
        return vectors.repeat(1, 1, width)[..., :width]

    monkeypatch.setitem(codes.CODES, "mine", lambda width: codes.adaptive(width))
    assert set(sweep(*data, **SMALL, code=[ramp, "mine"])["code"]) == {"ramp", "mine"}
    sweep(*data, **SMALL, cache=False)
    sweep(*data, **SMALL, random_state=None)
    assert not list(folder.glob("*"))


@pytest.mark.parametrize("damage", [b"", b'{"cv_score": 0.', b"\xff\xfe\x00", b"[1]", b"{}"])
def test_a_damaged_entry_is_computed_again(data, folder, damage):
    first = sweep(*data, **SMALL)
    for path in folder.iterdir():
        path.write_bytes(damage)
    assert sweep(*data, **SMALL).cv_score[0] == first.cv_score[0]


def test_an_unwritable_cache_costs_only_a_warning(data, folder):
    folder.write_text("a file in the folder's place")
    with pytest.warns(UserWarning, match="not being cached"):
        assert len(sweep(*data, **SMALL)) == 1


def test_the_cap_holds_and_the_least_recently_used_go_first(folder, monkeypatch):
    monkeypatch.setattr(sweep_cache, "MOST_BYTES", 10 * 4096)
    monkeypatch.setattr(sweep_cache, "_WRITES_BETWEEN_TRIMS", 3)
    cache = sweep_cache.ResultCache()
    for key in range(30):
        cache.put(key, {"value": key})
        os.utime(sweep_cache._path(key), (key, key))
        assert cache.get(0) == {"value": 0}
        assert len(list(folder.iterdir())) <= 10
    assert cache.get(1) is None and cache.get(29) == {"value": 29}
