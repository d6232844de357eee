"""Our cache reaches into Numba's private classes, so these tests run it for real."""

import os
import shutil
import subprocess
import sys

import pytest

from bids_app.imaging import jit, threads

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
    for module in (jit, threads):
        shutil.copy(module.__file__, package / "imaging")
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


@pytest.mark.parametrize(("mode", "hits"), [(None, ["0", "1"]), (0o777, ["0", "0"])])
def test_with_no_cache_beside_the_code_or_at_home_only_a_private_temporary_one_serves(tmp_path, mode, hits):
    (tmp_path / "__pycache__").touch()  # a file in the folder's place stops root too
    (tmp_path / "user.py").write_text(KERNEL.format(line="", name=7))
    if mode:
        (tmp_path / f"morphoflow-kernels-{os.getuid()}").mkdir()
        (tmp_path / f"morphoflow-kernels-{os.getuid()}").chmod(mode)
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment |= {"HOME": os.devnull, "TMPDIR": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, tmp_path / "user.py"], env=environment, text=True) for _ in hits]
    assert [run.split() for run in runs] == [["7", count] for count in hits]
