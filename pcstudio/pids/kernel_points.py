"""Where a kernel's points lie: the origin, and a regular polyhedron at 0.66 of the neighbour radius."""

import math

import torch
from torch import Tensor

EXTENT = 0.48  # how far a kernel point's influence reaches, as a share of the radius
_NOISE = 0.01


def _opposed(*half: tuple[float, float, float]) -> list[tuple[float, float, float]]:
    return [(sign * x, sign * y, sign * z) for x, y, z in half for sign in (1, -1)]


# The authors' tetrahedron, octahedron and icosahedron, in their orientations. KPConv's 14 points are two
# poles and two staggered rings.
_VERTICES = {
    5: [(-0.362, -0.497, -0.240), (-0.387, 0.525, 0.102), (0.275, -0.184, 0.571), (0.474, 0.156, -0.432)],
    7: _opposed((0.547, 0.361, -0.077), (0.108, -0.025, 0.651), (0.353, -0.552, -0.080)),
    13: _opposed(
        (-0.339, 0.223, 0.521),
        (0.351, 0.287, 0.480),
        (0.520, 0.360, -0.190),
        (0.065, -0.340, 0.562),
        (0.058, -0.655, -0.056),
        (0.596, -0.255, 0.123),
    ),
    15: _opposed((0, 0, 0.66))
    + [(0.588 * math.cos(i * math.pi / 6), 0.588 * math.sin(i * math.pi / 6), 0.3 * (-1) ** i) for i in range(12)],
}


def disposition(size: int) -> Tensor:
    """(size, 3) kernel points for a radius of 1, the origin first."""
    if size not in _VERTICES:
        raise ValueError(f"a kernel has one of {tuple(_VERTICES)} points, got {size!r}")
    return torch.tensor([(0.0, 0.0, 0.0), *_VERTICES[size]])


def drawn(size: int, radius: float) -> Tensor:
    """One layer's kernel points: jittered, scaled, and turned about z, by torch's generator."""
    angle = math.tau * torch.rand(()).item()
    turn = torch.tensor([[math.cos(angle), math.sin(angle), 0], [-math.sin(angle), math.cos(angle), 0], [0, 0, 1]])
    return (disposition(size) + _NOISE * torch.randn(size, 3)) @ turn * radius
