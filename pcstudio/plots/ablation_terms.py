"""What the static figures and the live charts of an ablation share: names, colours and axes."""

from collections.abc import Collection

from pcstudio.plots.style import PALETTE

FACTORS = {
    "sigma0": "Base bandwidth σ₀",
    "fixed_sigma": "Fixed bandwidth σ",
    "fixed_blend": "Fixed blend λ",
    "dim": "Width d",
    "k": "Neighbours k",
    "stages": "Stages",
    "points": "Points",
    "gamma": "Bank temperature γ",
}
SCORES = {"shapes": "Accuracy", "parts": "Instance mIoU"}
TRAINING = "leave-one-out"
COSTS = {"ms_per_shape": ("Encoding time", "ms"), "mib_per_shape": ("Peak memory", "MiB")}
HEAD_COLORS = {"kernel": PALETTE[0], "bank": PALETTE[1]}
COST_COLOR = PALETTE[2]
LOGARITHMIC = ("sigma0", "fixed_sigma", "gamma")


def log_ticks(values: Collection[float]) -> list[float]:
    """Round numbers over the range of `values`; or the values themselves, where too few fall in it."""
    low, high = min(values), max(values)
    leads = (1, 2, 5) if high <= 300 * low else (1,)
    ticks = [float(f"{lead}e{power}") for power in range(-6, 13) for lead in leads]
    inside = [tick for tick in ticks if low <= tick <= high]
    return inside if len(inside) > 1 else sorted({low, high})
