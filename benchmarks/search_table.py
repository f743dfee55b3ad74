"""Remake data/compact_streets.csv: train random architectures of the compact space, and repeat some.

    python benchmarks/search_table.py FOLDER [--workers 2]

The study in FOLDER resumes where it stopped.
"""

import argparse
from pathlib import Path

import torch

import pcstudio as pcs

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--repeats", type=int, default=60)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--output", default=Path(__file__).parents[1] / "data" / "compact_streets.csv")
    options = parser.parse_args()

    torch.set_num_threads(1)  # the order of a training's sums, and so its score, depends on the threads
    proxy = pcs.search.Proxy.streets(device="cpu")
    study = pcs.search.Study(proxy.space, proxy, options.folder, strategy="random", workers=options.workers)
    print(study.run(options.repeats).repeat(options.repeats), flush=True)  # a noisy proxy shows before the long part
    results, repeats = study.run(options.count).results, study.repeats
    table = results[[*proxy.space.names, "seed", "seconds", "score"]]
    table = table.assign(repeat_seed=repeats.seed.astype("Int64"), repeat_score=repeats.score)
    table.round({"seconds": 1, "score": 5, "repeat_score": 5}).to_csv(options.output, index=False)
