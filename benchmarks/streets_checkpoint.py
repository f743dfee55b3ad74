"""Train the small model that the interaction explorer opens with: python benchmarks/streets_checkpoint.py"""

import argparse
from dataclasses import replace

import pcstudio as pcs
from pcstudio.pids.inspection import STREET_CHECKPOINT

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--output", default=STREET_CHECKPOINT)
    options = parser.parse_args()

    train, test = pcs.datasets.load("streets", train_scenes=32)
    design = replace(pcs.pids.Architecture.named("handcrafted-2", width=0.375), head=64)
    model = pcs.pids.SceneSegmenter(design, cell=0.22, steps=options.steps, balls=8, batch_points=6000, device="cpu")
    model.set_params(optimizer="muon", learning_rate=0.015).fit(train)
    model.save(options.output)
    print(f"mIoU on {len(test)} unseen streets: {model.score(test):.1%}")
