"""Times the PIDS NAS network beside a plain-torch baseline in one run, and prints the ratios.

python benchmarks/pids_speed.py [--reference]

It labels one LiDAR scan, from host points to host labels, and takes one training step on ten balls of about
24,000 points in all. Where PCSTUDIO_SHARED (default ../shared) has them, the scan is SemanticKITTI's 08/000000 and
the baseline the independent yardstick; otherwise they are a procedural street and the reference backend.
"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from timing import DEVICE, ON_GPU, SHARED, best_seconds, hardware, load_yardstick

import pcstudio as pcs
from pcstudio.scenes import Pyramid

CELL, LIMITS = 0.06, (12, 19, 26, 29, 30)
SCAN = SHARED / "data/semantickitti/sequences/08/velodyne/000000.bin"


def logits(network: pcs.pids.Network, points: np.ndarray, lengths: list[int] | None = None) -> tuple:
    pyramid = Pyramid.build(torch.from_numpy(points).to(DEVICE), CELL, LIMITS, lengths=lengths)
    return network(torch.nn.functional.pad(pyramid.points[0][:, 2:], (1, 0), value=1.0), pyramid), pyramid


def ten_balls(points: np.ndarray) -> list[np.ndarray]:
    """The 2,400 cells nearest to each of ten random ones, moved apart so that they can also pass as one cloud."""
    cells = pcs.ops.grid_subsample(points, CELL).points.numpy()
    centres = np.random.default_rng(0).choice(cells, 10)
    nearest = pcs.ops.knn(centres, cells, 2400).indices.numpy()
    return [cells[rows] + np.float32([200 * CELL * 16 * place, 0, 0]) for place, rows in enumerate(nearest)]


def report(name: str, ours: Callable[[], object], baselines: dict[str, Callable[[], object]]) -> None:
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    seconds = best_seconds(ours, 5)
    line = f"{name:<16}{seconds * 1e3:8.1f} ms"
    line += f", {torch.cuda.max_memory_allocated() / 2**20:.0f} MiB" if ON_GPU else ""
    for label, baseline in baselines.items():
        theirs = best_seconds(baseline, 2)
        line += f"   {label} {theirs * 1e3:8.0f} ms {theirs / seconds:5.1f}×"
    print(line, flush=True)


def main() -> None:
    points = (pcs.read(SCAN) if SCAN.exists() else pcs.datasets.load("streets")[1][0]).points.astype(np.float32)
    balls, yardstick = ten_balls(points), load_yardstick("pids")
    batch = np.concatenate(balls)
    torch.manual_seed(0)
    network = pcs.pids.Network("nas", cell=CELL, dropout=0).to(DEVICE)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    weights = {name: value.clone() for name, value in network.state_dict().items()}
    for name, _ in network.named_parameters():
        weights[name].requires_grad_()

    def loss(scores: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(scores, torch.arange(len(scores), device=DEVICE) % 19)

    @torch.no_grad()
    def label() -> object:
        scores, pyramid = logits(network.eval(), points)
        return scores.argmax(1)[pyramid.inverse[0]].cpu()

    def step() -> None:
        optimiser.zero_grad()
        loss(logits(network.train(), batch, [len(ball) for ball in balls])[0]).backward()
        optimiser.step()

    def their_pyramid(cloud: np.ndarray) -> dict[str, torch.Tensor]:
        return {name: value.to(DEVICE) for name, value in yardstick.pyramid(cloud).items()}

    labelling, stepping = {}, {}
    if yardstick:
        scene = their_pyramid(batch)
        labelling["yardstick"] = torch.no_grad()(
            lambda: yardstick.logits(weights, their_pyramid(points)).argmax(1).cpu()
        )
        stepping["yardstick, without pyramid or optimiser"] = lambda: loss(yardstick.logits(weights, scene)).backward()
    if not yardstick or "--reference" in sys.argv:
        labelling["reference"], stepping["reference"] = map(pcs.backend("reference"), (label, step))

    print(f"{hardware()}; {torch.get_num_threads()} CPU threads; {len(points):,} points")
    report("label the scan", label, labelling)
    report("training step", step, stepping)


if __name__ == "__main__":
    main()
