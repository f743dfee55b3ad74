import h5py
import pandas as pd
import torch

import pcstudio as pcs


def test_a_reproduced_table_records_its_seed_split_and_versions(command, easy, tmp_path, monkeypatch):
    small = {name: {**own, "dim": 12, "k": 8, "points": 128} for name, own in pcs.npnet.ShapeEncoder.PRESETS.items()}
    monkeypatch.setattr(pcs.npnet.ShapeEncoder, "PRESETS", small)
    (folder := tmp_path / "modelnet40_ply_hdf5_2048").mkdir()
    for name, shapes in zip(("train", "test"), easy, strict=True):
        with h5py.File(folder / f"ply_data_{name}0.h5", "w") as table:
            table["data"], table["label"] = shapes.points, shapes.labels[:, None]
    printed = command("reproduce", "npnet-1", "--root", str(tmp_path), "-o", "table.csv").out
    runs = pd.read_csv("table.csv").query("source == 'measured'")["run"]
    for words in ("seed 0", f"pcstudio {pcs.__version__}", f"torch {torch.__version__}"):
        assert words in printed
        assert len(runs) and runs.str.contains(words, regex=False).all()
    assert f"modelnet40: {len(easy[0])} training and {len(easy[1])} test shapes" in printed
