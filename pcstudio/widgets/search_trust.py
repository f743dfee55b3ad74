"""What stands beside every predictor's score: the τ of the cost alone, and of repeats."""

from typing import TYPE_CHECKING

from pcstudio.widgets.panels import Tile
from pcstudio.widgets.studio import Text

if TYPE_CHECKING:
    from pcstudio.search.inspection import Evidence, Fit

TITLES = ("Predictor, on held-out rows", "Cost alone", "Repeats agree")


def trust_tiles(evidence: "Evidence", fit: "Fit | None") -> list[Tile]:
    own = by_cost = ("…", "")
    if fit is not None and fit.tau is not None:
        own = (
            _tau(fit.tau),
            "still fitting" if fit.interval is None else _span(*fit.interval, f"{evidence.held:,} rows"),
        )
    if evidence.costs is None:
        by_cost = "none", "this space has no cost"
    elif fit is not None and fit.cost_tau is not None:
        by_cost = _tau(fit.cost_tau), "on the same rows: the τ to beat"
    repeats = "unknown", "no repeats were measured"
    if found := evidence.agreement:
        repeats = _tau(found.tau), _span(found.low, found.high, f"{found.pairs:,} pairs")
    return [(TITLES[0], *own), (f"{evidence.cost_name} alone", *by_cost), (TITLES[2], *repeats)]


class Caution(Text):
    """Empty, unless the scores are mostly noise or nobody has checked."""

    def __init__(self) -> None:
        super().__init__()
        self.add_class("pcs-caution")

    def judge(self, evidence: "Evidence") -> None:
        if evidence.agreement is None:
            self.text = "Nothing shows how much of these scores is noise. Train some rows again, as study.repeat does."
        elif evidence.agreement.mostly_noise:
            self.text = f"The {evidence.agreement}."


def _tau(value: float) -> str:
    return f"τ = {value:.2f}"


def _span(low: float, high: float, count: str) -> str:
    return f"95%: {low:.2f} to {high:.2f}, {count}"
