"""Scores for classification and segmentation."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike


def accuracy_interval(accuracy: float, count: int, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for an accuracy measured on `count` examples."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (accuracy + z * z / (2 * count)) / (1 + z * z / count)
    half = z * math.sqrt(accuracy * (1 - accuracy) / count + z * z / (4 * count * count)) / (1 + z * z / count)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def calibration_error(probabilities: ArrayLike, truth: ArrayLike, bins: int = 15) -> float:
    """Expected calibration error of (B, classes) probabilities; `truth` gives each row's right column."""
    probabilities = np.asarray(probabilities)
    confidence = probabilities.max(1)
    gaps = confidence - (probabilities.argmax(1) == np.asarray(truth))
    return float(np.abs(np.bincount(np.ceil(confidence * bins).astype(int).clip(1, bins), gaps)).sum() / len(gaps))
