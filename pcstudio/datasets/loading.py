"""From a name or a path to a training and a test set."""

import os
from pathlib import Path
from typing import Any

from pcstudio.datasets.bundles import load_bundle
from pcstudio.datasets.procedural import procedural
from pcstudio.paths import PathLike

NAMES = ("procedural",)


def load(source: PathLike | None = None, **options: Any) -> tuple[Any, Any]:
    """The (train, test) sets of a name in `NAMES` or an .npz file; by default $PCSTUDIO_DATASET, else "procedural"."""
    source = source or os.environ.get("PCSTUDIO_DATASET") or "procedural"
    if source == "procedural":
        return procedural(**options)
    return load_bundle(Path(source).expanduser(), **options)
