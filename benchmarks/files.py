"""Time large reads against their targets: python benchmarks/files.py [--scale 0.1]

Each read runs in a fresh process, from the page cache, with its libraries already imported.
The time is the best of three, and memory is the growth of the peak resident size.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import pcstudio as pcs

MAP_ORIGIN = (500_000, 4_000_000, 100)


def scan(count: int, *, on_map: bool) -> pcs.Cloud:
    rng = np.random.default_rng(0)
    points = rng.random((count, 3), np.float32) * 100
    fields = {
        "colors": rng.integers(0, 256, (count, 3), np.uint8),
        "intensity": rng.integers(0, 4096, count, np.uint16),
    }
    return pcs.Cloud(points + MAP_ORIGIN if on_map else points, rng.integers(1, 20, count, np.int32), fields=fields)


def cases(folder: Path, scale: float) -> Iterator[tuple[Path, str]]:
    """Write each file, and give its target at full scale."""
    many, rows = int(10_000_000 * scale), int(1_000_000 * scale)
    for name, target in (("scan.ply", "3 s, 3x"), ("scan.las", "3 s, 3x"), ("scan.laz", "")):
        pcs.write(folder / name, scan(many, on_map=name != "scan.ply"))
        yield folder / name, target
    pcs.write(folder / "xyz.las", pcs.Cloud(scan(many, on_map=True).points))
    yield folder / "xyz.las", "3 s, 3x"

    cloud = scan(rows, on_map=True)
    table = np.column_stack([cloud.points, cloud.fields["intensity"], cloud.fields["colors"]])
    formats = ["%.3f"] * 3 + ["%d"] * 4
    np.savetxt(folder / "plain.xyz", cloud.points, "%.6f")
    np.savetxt(folder / "numpy.txt", cloud.points)
    np.savetxt(folder / "leica.pts", table, formats, header=str(rows), comments="")
    np.savetxt(folder / "header.csv", table, formats, ",", header="x,y,z,intensity,r,g,b", comments="")
    text = (folder / "header.csv").read_text()
    (folder / "excel.csv").write_text(text.replace(",", ";").replace(".", ",") + ";;;;;;\n")
    blocks = [(folder / "leica.pts").read_text().split("\n")[1:-1][half::2] for half in (0, 1)]
    (folder / "blocks.pts").write_text("".join(f"{len(block)}\n" + "\n".join(block) + "\n" for block in blocks))
    header = f"ply\nformat ascii 1.0\nelement vertex {rows}\n" + "".join(f"property double {axis}\n" for axis in "xyz")
    np.savetxt(folder / "text.ply", cloud.points, "%.6f", header=header + "end_header", comments="")
    for name in ("plain.xyz", "numpy.txt", "leica.pts", "header.csv", "excel.csv", "blocks.pts", "text.ply"):
        yield folder / name, "1 s"


def peak_bytes() -> int:
    # On Linux a child inherits its parent's ru_maxrss; VmHWM starts afresh.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(path: Path) -> dict[str, float]:
    import laspy  # noqa: F401
    import pandas  # noqa: F401

    before = peak_bytes()
    walls, cpus, ratios = [], [], []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        cloud = pcs.read(path)
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
        held = sum(array.nbytes for array in (cloud.points, cloud.labels, *cloud.fields.values()) if array is not None)
        ratios.append((peak_bytes() - before) / held)
        count = len(cloud)
        del cloud
    return {"points": count, "wall": min(walls), "cpu": min(cpus), "memory": ratios[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full sizes")
    parser.add_argument("--measure", type=Path, help="time this one file instead")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure)))
        return
    print(f"{'file':12}{'points':>12}{'wall s':>8}{'CPU s':>8}{'memory':>8}  target")
    with tempfile.TemporaryDirectory() as folder:
        for path, target in cases(Path(folder), options.scale):
            got = json.loads(subprocess.check_output([sys.executable, __file__, "--measure", path]))
            figures = f"{got['points']:12,}{got['wall']:8.2f}{got['cpu']:8.2f}{got['memory']:7.1f}x"
            print(f"{path.name:12}{figures}  {target}", flush=True)
            path.unlink()


if __name__ == "__main__":
    main()
