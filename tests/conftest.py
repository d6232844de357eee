"""Fixtures for all tests."""

import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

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
