"""Whole objects as both methods take them: their forms, labels, size and row order."""
