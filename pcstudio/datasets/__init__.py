"""Data to work on: procedural shapes, the published benchmarks and your own folders."""

from pcstudio.datasets.loading import NAMES, load
from pcstudio.datasets.sets import SceneSet, ShapeSet

__all__ = ["NAMES", "SceneSet", "ShapeSet", "load"]
