"""What the wheel holds, and that it works when installed read-only on a machine with no compiler."""

import subprocess
import urllib.request
import zipfile
from pathlib import Path

from lab_server import once_listening

NOTEBOOK = "01_first_classifier.ipynb"
FIT = """
import numpy as np, pcstudio as pcs
shapes = np.random.default_rng(0).normal(size=(8, 1024, 3)) * np.repeat([[[1, 1, 0.1]], [[0.1, 0.1, 1]]], 4, axis=0)
np.save("shapes.npy", shapes[[0, -1]])
pcs.npnet.ShapeClassifier(device="cpu").fit(shapes[1:-1], ["plate"] * 3 + ["pole"] * 3).save("model.pcs")
"""
PREDICT = """
import os, sys
os.environ["NUMBA_DEBUG_CACHE"] = "1"
import numpy as np, pcstudio as pcs
print(*pcs.load("model.pcs", device="cpu").predict(np.load("shapes.npy")))
print(*sys.modules)
"""
FIND = """
import os, pcstudio as pcs
from pcstudio.kernels import cuda
from pcstudio.pids.inspection import STREET_CHECKPOINT

assert not os.access(pcs.__path__[0], os.W_OK)
assert "find_scales" in cuda.Kernel("stage", "find_scales").source()
assert len(pcs.load(STREET_CHECKPOINT, device="cpu").classes_) > 1
assert len(pcs.search.street_table()) > 1
assert all(getattr(pcs.widgets, name) for name in pcs.widgets.__all__)  # each reads its scripts and styles
print(pcs.__file__, cuda.__file__, STREET_CHECKPOINT, sep="\\n")
"""


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_wheel_holds_every_file_of_the_package_and_no_other(wheel, tracked):
    mapped = ("data", "kernels", "notebooks")
    expected = {name for name in tracked if name.startswith("pcstudio/")} - {f"pcstudio/{link}" for link in mapped}
    expected |= {f"pcstudio/{name}" for name in tracked if name.split("/")[0] in mapped and name != "data/README.md"}
    assert {name for name in contents(wheel) if ".dist-info/" not in name} == expected


def test_a_git_url_installs_the_same_files(wheel, wheel_from_git):
    assert contents(wheel_from_git) == contents(wheel)


def test_it_finds_its_sources_scripts_and_data(installed):
    paths = installed.python(FIND).splitlines()
    assert [Path(path).is_relative_to(installed.site) for path in paths] == [True] * 3


def test_it_classifies_and_a_second_process_starts_lightly(installed):
    installed.python(FIT)
    *cache_log, labels, modules = installed.python(PREDICT).splitlines()
    assert labels == "plate pole"
    assert any("data loaded" in line for line in cache_log)
    assert not [line for line in cache_log if "saved" in line or str(installed.home) not in line]
    unneeded = {"pcstudio.pids", "pcstudio.search", "IPython", "ipywidgets", "matplotlib", "plotly", "h5py", "laspy"}
    assert not unneeded & set(modules.split())


def test_the_lab_serves_the_first_notebook(installed):
    command = installed.command("pcstudio", "lab", "--no-browser", "--port=0", "--", "--ip=127.0.0.1")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, **installed.options) as server:
        try:
            facts = once_listening(server, installed.home)
            with direct.open(f"{facts['url']}?token={facts['token']}", timeout=120) as page:
                assert f"/lab/tree/{NOTEBOOK}" in page.url
                assert b"anywidget" in page.read()
            with direct.open(f"{facts['url']}files/{NOTEBOOK}?token={facts['token']}", timeout=120) as page:
                assert page.read() == (installed.site / "pcstudio" / "notebooks" / NOTEBOOK).read_bytes()
        finally:
            server.kill()
