"""The compiled cache, in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pmde

PROGRAM = """
import numpy as np, pytensor, pytensor.tensor as pt
from pmde._ops.kernel import KernelOp
from pmde._solvers.probe.outer import probe
from pmde._solvers.sparse.analysis import Size

class Probe(KernelOp):
    kernel, results = probe, "f1"

x = pt.dvector()
print(probe(Size(1, 1), [1.0])[0][0], pytensor.function([x], Probe(Size(1, 1))(x))([1.0])[0])
"""
OUTER = """
import numpy as np
from pmde._solvers.jit import kernel
from pmde._solvers.probe.inner import factor

@kernel("f1")
def probe(size, x):
    return (np.full(1, factor() * x[0]),)
"""
INNER = "from pmde._solvers.jit import inner\n\n@inner\ndef factor():\n    return {}\n"


@pytest.mark.slow
def test_a_change_to_a_callee_is_seen_and_the_package_need_not_be_writable(tmp_path):
    copy = tmp_path / "pmde"
    shutil.copytree(Path(pmde.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    probe = copy / "_solvers" / "probe"
    probe.mkdir()
    (probe / "outer.py").write_text(OUTER)
    for folder in [path for path in copy.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()  # a file in its place stops even the superuser
    environment = {key: x for key, x in os.environ.items() if key != "NUMBA_CACHE_DIR"} | {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "HOME": str(tmp_path),
        "PYTHONPATH": str(tmp_path),
        "PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'graphs'}",
    }
    for factor in (2.0, 3.0):
        (probe / "inner.py").write_text(INNER.format(factor))
        output = subprocess.check_output(
            [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment
        )
        assert list(map(float, output.split())) == [factor, factor]
    assert list(tmp_path.rglob("outer.probe*.nbc"))
