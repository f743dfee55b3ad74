"""Many settings or methods on one data set, with shared work and results kept on disk."""
