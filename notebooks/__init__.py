"""Tutorial notebooks, shipped with the package."""
