"""Fitting either head to shape descriptors, and the bank of training shapes that is kept beside it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pcstudio.npnet import bank_head, kernel_head, prototypes
from pcstudio.npnet.bank_head import BankHead
from pcstudio.npnet.kernel_head import LANDMARKS, KernelHead, LandmarkFit
from pcstudio.npnet.space import Space
from pcstudio.progress import progress

Head = BankHead | KernelHead
HEADS: dict[str, type[Head]] = {head.KIND: head for head in (KernelHead, BankHead)}


@dataclass(frozen=True)
class Bank:
    """The stored rows: one for each training shape, or for each prototype."""

    rows: Tensor  # (R, D), in the head's space
    labels: Tensor  # (R,)
    shapes: Tensor  # (R,): the training shape that each row is, or best stands for
    typical_gap: float  # the median distance from a training shape to the nearest row of another group


def fit(
    descriptors: Tensor,
    labels: Tensor,
    groups: Tensor,
    *,
    head: str,
    gamma: float | None,
    penalty: float,
    budget: int | None,
    half: bool,
    seed: int,
) -> tuple[Head, Bank, Tensor]:
    """The head, the bank, and each shape's scores with its group left out. Labels and groups count from 0."""
    classes = int(labels.max()) + 1
    space = Space.cosine(descriptors) if head == "bank" else Space.standard(descriptors)
    rows = stored = space(descriptors)
    shapes = torch.arange(len(rows), device=rows.device)
    reduced = budget is not None and budget < len(rows)
    if budget is not None and reduced:
        clusters = prototypes.clustered(rows, labels, budget, seed)
        stored, shapes = prototypes.centres(rows, clusters)
        apart = prototypes.leaving_out(rows, groups, stored, clusters)
    else:
        apart = bank_head.leaving_out(rows, groups, rows, groups)
    stored = stored.half() if half else stored

    fitted: Head
    if head == "bank":
        fitted, left_out = BankHead.of(space, stored, labels[shapes], classes).tuned(apart, labels, groups, gamma)
    elif not reduced and len(rows) <= LANDMARKS:
        fitted, left_out = kernel_head.fit_exactly(space, stored, labels, classes, groups, penalty)
    else:
        chosen = kernel_head.spread_over_classes(labels[shapes], LANDMARKS, seed)
        solver = LandmarkFit(space, stored if len(stored) <= LANDMARKS else stored[chosen], classes, penalty)
        with progress("Fitting the kernel head", len(rows)) as advance:
            solver.add(rows, labels, advance)
        fitted, left_out = solver.solve(rows, labels, groups)
    gap = bank_head.typical_gap(apart, len(rows))
    return fitted, Bank(stored, labels[shapes], shapes, gap), left_out
