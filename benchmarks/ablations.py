"""Remake data/modelnet10_ablations.csv and its figures in docs/images: python benchmarks/ablations.py modelnet10.npz

It takes about ten minutes on one core, and resumes if it was interrupted. With no data set, it only redraws
the figures from the table.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch

import pcstudio as pcs

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "data" / "modelnet10_ablations.csv"
ONE_AT_A_TIME = {
    "stages": [1, 2, 3, 4, 5, 6],
    "fixed_sigma": [0.05, 0.1, 0.2, 0.3, 0.5, 1.0, 2.0],
    "fixed_blend": [0.0, 0.25, 0.5, 0.75, 1.0],
    "dim": [3, 6, 9, 18, 35, 54],
    "k": [8, 16, 32, 64, 90, 110, 140],
}
FIGURES = {
    "adaptivity": pcs.plots.adaptivity,
    "dim_and_k": pcs.plots.dim_and_k,
    "stage_depth": pcs.plots.stage_depth,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?")
    if source := parser.parse_args().source:
        torch.set_num_threads(1)  # so that other programs disturb the times least
        grids = [{name: values} for name, values in ONE_AT_A_TIME.items()]
        table = pcs.npnet.sweep(*pcs.datasets.load(source), grids, head=["kernel", "bank"], device="cpu")
        table.round(5).to_csv(TABLE, index=False)
    for name, draw in FIGURES.items():
        draw(pd.read_csv(TABLE)).savefig(ROOT / "docs" / "images" / f"ablation_{name}.png", dpi=130)
