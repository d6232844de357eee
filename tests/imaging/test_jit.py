"""Our cache reaches into Numba's private classes, so these tests run it for real."""

import os
import shutil
import subprocess
import sys

import pytest

from bids_app.imaging import jit

KERNEL = """
{line}
from bids_app.imaging.jit import kernel

@kernel
def value():
    return {name}

print(value(), sum(value.stats.cache_hits.values()))
"""


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("from bids_app.relay import X", "X"),
        ("from bids_app.inner import X", "X"),
        ("from bids_app.inner import far", "far.X"),
    ],
)
def test_a_kernel_is_loaded_from_disk_until_a_constant_in_another_file_changes(tmp_path, line, name):
    package = tmp_path / "bids_app"
    for folder in ("imaging", "inner"):
        (package / folder).mkdir(parents=True)
    shutil.copy(jit.__file__, package / "imaging")
    (package / "__init__.py").touch()
    for relay in ("relay.py", "inner/__init__.py"):
        (package / relay).write_text("from bids_app.inner.far import X\n")
    (package / "user.py").write_text(KERNEL.format(line=line, name=name))

    def value_and_hits(constant):
        (package / "inner/far.py").write_text(f"X = {constant}\n")
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", "import bids_app.user"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [value_and_hits(constant) for constant in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
