"""Stands in for the last step of a CUDA launch, so that the real sources, grids and arguments run without a GPU."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

COMPILER = shutil.which("g++")
KINDS = {np.uint64: "p", np.int32: "i", np.int64: "l", np.float32: "f"}


@cache
def _compiled(kernel, architecture):
    entry = (
        'extern "C" int launch(unsigned blocks, unsigned threads, void** values, const char* kinds) '
        f"{{ return host::call({kernel.name}, blocks, threads, values, kinds); }}"
    )
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernel.so"
        flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-U_FORTIFY_SOURCE"]
        flags += ["-fvisibility-inlines-hidden", "-fno-gnu-unique", "-Wl,-Bsymbolic"]
        flags += [f"-D__CUDA_ARCH__={architecture}0", "-include", Path(__file__).with_suffix(".h")]
        command = [COMPILER, *flags, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=f"{kernel.source()}\n{entry}".encode(), check=True)
        return ctypes.CDLL(str(library)).launch


def submitter(architecture):
    def submit(kernel, device, blocks, threads, values):
        assert 0 < threads <= 256 and threads % 32 == 0
        cells = [np.array(value) for value in values]
        pointers = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        kinds = "".join(KINDS[type(value)] for value in values).encode()
        outcome = _compiled(kernel, architecture)(blocks, threads, pointers, kinds)
        assert outcome == 0, f"{kernel.name}: {['', 'threads wait for each other forever', 'wrong arguments'][outcome]}"

    return submit
