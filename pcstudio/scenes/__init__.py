"""Scenes: the grid pyramid, input features, ball sampling and tiling that both methods share."""
