"""Fixtures for all tests."""

import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from bids_app.anatomy.pipeline import measure_anatomy
from tests.datasets import BIN, morphoflow
from tests.heads import simulated

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Real scans and tables, which are not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real scans and tables in ../shared/data")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def restored_environment():
    """The command sets thread limits in the environment, which Numba refuses to see change once it has started."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def head():
    """A simulated 2 mm scan, with its true labels and volumes."""
    return simulated(2.0)


@pytest.fixture(scope="session")
def anatomy(head):
    return measure_anatomy(head.scan)


@pytest.fixture(scope="session")
def processed_study(tmp_path_factory):
    """`bids/`, two simulated people with T1w and ASL scans, and `out/`, their results. Copy it before changing it."""
    root = tmp_path_factory.mktemp("étude 1")
    simulate = [BIN / "morphoflow-simulate", root / "bids", "--controls", "1", "--patients", "1", "--voxel-mm", "2.4"]
    subprocess.run(simulate, check=True, capture_output=True)
    run = morphoflow(root / "bids", root / "out", "participant")
    assert run.returncode == 0, run.stderr
    return root
