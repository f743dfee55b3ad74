"""The default study after 60 evaluations against random search after 600: python benchmarks/studies.py NAS_FOLDER

The folder holds the NAS-Bench-Macro and Channel-Bench-Macro tables. Only the cheapest 30% by FLOPs may be evaluated.
Random search's figures are exact expectations.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import pcstudio as pcs

TABLES = {"nas_bench_macro_cifar10": "op", "channel_bench_macro_mobilenet_cifar10": "width"}


def expected_best(scores, draws):
    """Of `draws` distinct, uniformly drawn scores."""
    count = len(scores)
    return np.sort(scores)[::-1] @ stats.nhypergeom.pmf(np.arange(count), count, count - draws, 1)


def measure(table, fields, column, given_as, seeds):
    cheap = table[table.flops <= table.flops.quantile(0.3)]
    scores = cheap.set_index(fields)[column].to_dict()
    space = pcs.search.Space.from_table((table if given_as == "constraint" else cheap)[fields])
    bests, asked = [], []

    def evaluate(config, seed):
        return scores[tuple(config.values())]

    def constraint(config):
        asked.append(config)
        return tuple(config.values()) in scores

    start = time.process_time()
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            rule = constraint if given_as == "constraint" else None
            bests.append(
                pcs.search.Study(space, evaluate, folder, constraint=rule, random_state=seed).run(60).best.score
            )
    return {
        "study, 60": np.mean(bests),
        "standard error": stats.sem(bests),
        "random, 60": expected_best(cheap[column], 60),
        "random, 600": expected_best(cheap[column], 600),
        "optimum": cheap[column].max(),
        "constraint calls": len(asked) / seeds,
        "CPU s a study": (time.process_time() - start) / seeds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    rows = {}
    for name, prefix in TABLES.items():
        table = pd.read_csv(options.folder / f"{name}.csv")
        table = table[table.canonical == 1] if "canonical" in table else table
        fields = [column for column in table if column.startswith(prefix)]
        for column in ("acc_mean", "acc1"):
            for given_as in ("constraint", "filter"):
                rows[name, column, given_as] = measure(table, fields, column, given_as, options.seeds)
    print(pd.DataFrame(rows).T.round(3).to_string())
