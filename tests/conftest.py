import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data and oracles, which is not part of the project."""
    folder = Path(os.environ.get("PCSTUDIO_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"needs the reference data: {folder} is absent (set PCSTUDIO_SHARED)")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PCSTUDIO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PCSTUDIO_DATASET", raising=False)
        yield
