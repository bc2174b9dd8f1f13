"""The wheel, built from a git URL and installed far from the checkout."""

import shutil
import sys
from pathlib import Path

import numpy
import pytest

SOURCE = Path(__file__).resolve().parents[2]

PROGRAM = """
import numpy as np, outboard, sys
with outboard.connect("private") as gpu:
    x = gpu.to_device([1, 2], "f4")
    gpu.compile("__global__ void twice(float* x) { x[threadIdx.x] *= 2; }")["twice"][1, 2](x)
    assert x.numpy().tolist() == [2, 4]
    for process in ("self", gpu.server.describe().pid, gpu.describe().worker_pid):
        for line in open(f"/proc/{process}/maps"):
            if any(name in line for name in ("grpc", "protobuf", "absl", "nghttp2", "outboard")):
                assert sys.prefix in line or "memfd" in line, line
"""


def test_a_wheel_from_a_git_url_needs_nothing_of_the_checkout(program, root, tmp_path):
    if not (root / "CMakeCache.txt").exists():
        pytest.skip("it needs a checkout with a build")
    git, clone = program(shutil.which("git")), tmp_path / "clone"
    git("init", clone)
    snapshot = ("-C", SOURCE, f"--git-dir={clone}/.git", f"--work-tree={SOURCE}")
    files = git("-C", SOURCE, "ls-files", "-z", "--cached", "--others", "--exclude-standard").stdout
    git(*snapshot, "add", "--", *(f for f in files.split("\0") if f and (SOURCE / f).exists()))
    git(*snapshot, "-c", "user.name=Test", "-c", "user.email=test@invalid", "commit", "-m", "All")

    # With the same compiler and flags, ccache has every object.
    strict = "OUTBOARD_WERROR:BOOL=ON" in (root / "CMakeCache.txt").read_text()
    toolkit = {"CUDA_HOME": root / "cuda"} if (root / "cuda").exists() else {}
    alone = {"PYTHONPATH": None, "OUTBOARD_DRIVER": "cpu", "CXX": "c++", **toolkit}
    pip = ("-m", "pip", "--disable-pip-version-check")
    offline = ("--no-index", "--no-deps")
    werror = f"--config-settings=cmake.define.OUTBOARD_WERROR={strict}"
    build = ("wheel", "--no-build-isolation", werror)
    python = program(sys.executable)
    python(*pip, *build, *offline, f"git+file://{clone}", env=alone, patience=1000)
    shutil.rmtree(clone)

    fresh = tmp_path / "a fresh environment"
    python("-m", "venv", "--without-pip", fresh, env=alone)
    [wheel] = tmp_path.glob("outboard-*.whl")
    python(*pip, "--python", fresh / "bin/python", "install", *offline, wheel, env=alone)
    [packages] = fresh.glob("lib/*/site-packages")
    for folder in Path(numpy.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)

    program(fresh / "bin/python")("-c", PROGRAM, env=alone)
    program(fresh / "bin/outboard")("--server", "private", "demo", env=alone)
    assert (packages / "outboard/py.typed").exists()
