"""The paper's head: class scores are softmax(γ·cosine) times the stored rows' one-hot labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from pcstudio.npnet.heads.calibration import Calibration, answerable
from pcstudio.npnet.heads.space import Space, pieces, squared_distances
from pcstudio.progress import progress

_FLOORS = (1e-6, 1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1)
_LOWEST_EXPONENT = -60.0  # smaller weights would be denormal, and slow
_GAMMA_STEPS = tuple(2 ** (step / 2) for step in range(0, 13))
_SAMPLED_ROWS = 256

# The squared distances from some training rows to the bank, infinite within each row's own group.
Apart = Callable[[slice], Tensor]


@dataclass(frozen=True)
class BankHead:
    KIND: ClassVar[str] = "bank"

    space: Space
    rows: Tensor  # (R, D), in `space`
    labels: Tensor  # (R,)
    classes: int
    gamma: float
    calibration: Calibration

    @classmethod
    def of(cls, space: Space, rows: Tensor, labels: Tensor, classes: int, gamma: float = 300.0) -> "BankHead":
        """A bank as it is given, not yet calibrated."""
        return cls(space, rows, labels, classes, gamma, Calibration(1.0, _FLOORS[2]))

    def scores(self, queries: Tensor) -> Tensor:
        """(Q, classes) for queries in `space`; each row sums to 1."""
        parts = pieces(len(queries), len(self.rows), self.rows.device)
        return torch.cat([self.votes(squared_distances(queries[part], self.rows), self.gamma) for part in parts])

    def votes(self, squared: Tensor, gamma: float) -> Tensor:
        totals = weights(squared, gamma) @ torch.nn.functional.one_hot(self.labels, self.classes).float()
        return totals / totals.sum(1, keepdim=True)

    def tuned(self, apart: Apart, labels: Tensor, groups: Tensor, gamma: float | None) -> tuple["BankHead", Tensor]:
        """This bank with γ, unless given, and calibration chosen by leave-one-out; and the left-out scores."""
        # Cosines differ widely between encoders, so start from the γ that gives a typical neighbour weight 1/e.
        unit = 2 / typical_gap(apart, len(labels)) ** 2
        gammas = [float(f"{step * unit:.3g}") for step in _GAMMA_STEPS] if gamma is None else [gamma]
        scores = torch.empty(len(gammas), len(labels), self.classes, device=self.rows.device)
        with progress("Choosing γ", len(labels)) as advance:
            for part in pieces(len(labels), len(self.rows), self.rows.device):
                squared = apart(part)
                for index, candidate in enumerate(gammas):
                    scores[index, part] = self.votes(squared, candidate)
                advance(len(squared))
        scores.nan_to_num_(1 / self.classes)  # where leaving a group out leaves nothing

        # Squared error has a clear minimum, where accuracy is flat over a wide range and its peak is noise.
        usable = answerable(labels, groups)
        truth = torch.nn.functional.one_hot(labels[usable], self.classes)
        errors = torch.stack([(votes[usable] - truth).square().sum() for votes in scores])
        best = int(errors.argmin()) if usable.any() else len(gammas) // 2
        calibration = self.calibration.fitted(scores[best, usable], labels[usable], _FLOORS)
        return replace(self, gamma=gammas[best], calibration=calibration), scores[best]


def typical_gap(apart: Apart, count: int) -> float:
    """The median distance from one of `count` training rows to the nearest different row; 1 if there is none."""
    squared = apart(slice(0, count, 1 + count // _SAMPLED_ROWS))
    gaps = squared.masked_fill_(squared == 0, torch.inf).amin(1)
    gaps = gaps[gaps.isfinite()]
    return gaps.median().sqrt().item() if len(gaps) else 1.0


def weights(squared: Tensor, gamma: float) -> Tensor:
    """exp(γ·cosine) from squared distances in a cosine space, with each query's largest at 1."""
    exponents = (squared - squared.amin(1, keepdim=True)).mul_(-gamma / 2).clamp_(min=_LOWEST_EXPONENT)
    return exponents.exp_()


def leaving_out(rows: Tensor, groups: Tensor, bank: Tensor, bank_groups: Tensor) -> Apart:
    """The distances from training rows to a bank, less the bank's rows from each one's own group."""
    return lambda part: squared_distances(rows[part], bank).masked_fill_(groups[part, None] == bank_groups, torch.inf)
