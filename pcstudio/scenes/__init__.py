"""Scenes: the grid pyramid, input features, ball sampling and tiling that both methods share."""

from pcstudio.scenes.pyramid import Pyramid

__all__ = ["Pyramid"]
