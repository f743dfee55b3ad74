"""The tracked files, built and installed as a user would, with nothing fetched."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Root writes whatever a file's mode says, unless it gives up the capability to.
AS_A_USER = ["--bounding-set=-dac_override", "--inh-caps=-dac_override"]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel_of(source, folder):
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    call(sys.executable, "-m", "pip", "wheel", *offline, "--wheel-dir", folder, source, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="session")
def tracked():
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip("needs git and a clone, to know which files are the project's")
    return [name for name in call("git", "ls-files", "-z", cwd=ROOT).split("\0") if name and (ROOT / name).exists()]


@pytest.fixture(scope="session")
def clone(tracked, tmp_path_factory):
    """A new repository that holds the tracked files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("clone")
    for name in tracked:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    # Without the user's settings, and without the variables that point a hook's git at the real repository.
    plain = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for step in (["init"], ["add", "--all"], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy"]):
        call("git", *step, cwd=folder, env=plain)
    return folder


@pytest.fixture(scope="session")
def wheel(clone, tmp_path_factory):
    return wheel_of(clone, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def wheel_from_git(clone, tmp_path_factory):
    return wheel_of(f"git+{clone.as_uri()}", tmp_path_factory.mktemp("git"))


class Installed:
    """An environment whose user has an empty home folder, nothing on PATH and no right to write to site-packages."""

    def __init__(self, prefix, home):
        self.prefix, self.home = prefix, home
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
        self.launcher = [shutil.which("setpriv"), *AS_A_USER] if os.geteuid() == 0 else []
        self.options = {"cwd": home, "env": {"HOME": str(home), "PATH": str(home), "OMP_NUM_THREADS": "1"}}

    def command(self, program, *arguments):
        return [*self.launcher, self.prefix / "bin" / program, *arguments]

    def python(self, source):
        return call(*self.command("python", "-c", source), **self.options)


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    """The wheel in a new environment, which borrows this one's libraries but not its pcstudio."""
    if os.name != "posix" or (os.geteuid() == 0 and not shutil.which("setpriv")):
        pytest.skip("a read-only install needs POSIX file modes, and for root, setpriv")
    made = Installed(tmp_path_factory.mktemp("environment"), tmp_path_factory.mktemp("home"))
    venv.create(made.prefix, symlinks=True)
    call(sys.executable, "-m", "pip", "--python", made.prefix, "install", "--no-deps", "--no-index", wheel)
    # Python does not read the .pth files of a folder added this way, and one of them is the editable install.
    (made.site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for name in ("etc", "share"):  # JupyterLab's pages and extensions
        (made.prefix / name).symlink_to(Path(sys.prefix) / name)
    call("chmod", "-R", "a-w", made.site)
    yield made
    call("chmod", "-R", "u+w", made.site)
