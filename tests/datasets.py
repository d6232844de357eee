"""Small BIDS datasets for tests, and ways to run the command on them."""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np

REPOSITORY = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
COMMAND = [str(BIN / "morphoflow")]
ENVIRONMENT = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


def make_dataset(root, files):
    """`files` maps paths to bytes, text, JSON content, or None for a tiny image."""
    description = {"Name": "test", "BIDSVersion": "1.10.0"}
    for name, content in {"dataset_description.json": description, **files}.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            nib.Nifti1Image(np.arange(120, dtype=np.int16).reshape(4, 5, 6), np.diag([4, 4, 4, 1])).to_filename(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def t1w_name(person):
    return f"sub-{person}/anat/sub-{person}_T1w.nii.gz"


def morphoflow(*arguments, **options):
    """Run the installed command in a process of its own."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def results(output_dir, datatype="[ap]*"):
    """A hash of each of the scans' outputs, by its path. Locks are no outputs."""
    paths = (path for path in output_dir.glob(f"sub-*/{datatype}/*") if path.suffix != ".lock")
    return {str(path.relative_to(output_dir)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
