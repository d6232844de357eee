"""A method's version changes whenever its numbers do, and nothing else makes a result or a model out of date."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bids_app.dataset.discovery import Selection
from bids_app.derivatives.records import find_records
from bids_app.derivatives.regions import read_values
from bids_app.errors import DataError
from bids_app.group import run_group
from bids_app.imaging.resample import resample
from bids_app.io.images import write_image
from bids_app.modalities import find_scans
from bids_app.participant.run import run_participant
from bids_app.participant.scoring import check_reference
from bids_app.quantities import QUANTITIES
from bids_app.templates.builtin import load_template
from tests.cohorts import healthy, process, processed_cohort, read, settings_for
from tests.datasets import make_dataset, t1w_name
from tests.heads import wavy
from tests.perfusion.phantom import simple_series, write_scan

# Another processor rounds differently, which moves small regions most.
TOTAL_TOLERANCE, REGION_TOLERANCE = 0.002, 0.01


@pytest.fixture(scope="module")
def fixed_person(tmp_path_factory):
    """Scans that follow from the template by formula, so that they do not change with the simulator.

    The ASL scan is another person's, so that its numbers do not move with the anatomy's method.
    """
    root, template = tmp_path_factory.mktemp("methods"), load_template().t1w
    grid = template.grid.with_spacing(1.4)
    t1w = resample(template, grid, wavy(grid))
    noisy = np.abs(t1w.data + np.random.default_rng(0).normal(0, 2, grid.shape))
    write_scan(root / "bids", simple_series())
    write_image(root / "bids" / t1w_name("02"), t1w.with_data(noisy))
    run_participant(settings_for(root, "participant"))
    return {record.suffix: record for record in find_records(root / "out")}


@pytest.mark.parametrize("quantity", QUANTITIES.values(), ids=QUANTITIES)
def test_a_methods_numbers_are_those_of_its_version(fixed_person, quantity):
    record = fixed_person[quantity.suffix]
    values = read_values(record.prefix, quantity)[quantity.columns[quantity.first_column].name]
    tolerances = {f"left_{region}": REGION_TOLERANCE for region in quantity.main_regions}
    tolerances |= dict.fromkeys(quantity.total_regions, TOTAL_TOLERANCE)
    now = {region: round(values[region], 4) for region in tolerances}
    path = Path(__file__).with_name("method_numbers") / f"{quantity.kind}.json"
    pinned = json.loads(path.read_text())
    remedy = f"Give a changed method a new version in quantities.py, and pin it in {path.name}: {json.dumps(now)}"
    assert quantity.version in pinned, remedy
    expected = {name: pytest.approx(value, rel=tolerances[name]) for name, value in pinned[quantity.version].items()}
    assert now == expected, remedy


def change_method(monkeypatch, kind):
    monkeypatch.setitem(QUANTITIES, kind, replace(QUANTITIES[kind], version="99"))


@pytest.fixture
def old_study(tmp_path):
    processed_cohort(tmp_path, healthy(8), asl=True)
    run_group(settings_for(tmp_path))
    return tmp_path / "out"


def test_old_results_and_an_old_model_work_with_each_other(tmp_path, old_study, monkeypatch):
    change_method(monkeypatch, "volume")
    run_group(settings_for(tmp_path, reference=old_study))
    assert len(read(tmp_path, "zscores")) == 8
    run_group(settings_for(tmp_path))
    scans = find_scans(Selection(tmp_path / "bids"))
    assert check_reference(settings_for(tmp_path, "participant", reference=old_study), scans) == {"T1w", "asl"}
    with pytest.raises(DataError, match="cannot be mixed"):
        check_reference(settings_for(tmp_path, "participant", reference=old_study, force=True), scans)


def test_old_and_new_are_never_mixed(tmp_path, old_study, monkeypatch):
    change_method(monkeypatch, "volume")
    process(tmp_path, "sub-0x00000", {"icv": 1500, "hippocampus": 8})
    with pytest.raises(DataError, match=r"method of volume is 99 in 1.*Run the participant level again"):
        run_group(settings_for(tmp_path))
    process(tmp_path / "new", "sub-1", {"icv": 1500, "hippocampus": 8})
    with pytest.raises(DataError, match=r"that of 99.*Run the participant level again"):
        run_group(settings_for(tmp_path / "new", reference=old_study))


def test_a_new_method_of_flow_leaves_the_volumes_model_usable(tmp_path, old_study, monkeypatch):
    change_method(monkeypatch, "flow")
    process(tmp_path / "new", "sub-1", {"icv": 1500, "hippocampus": 8})
    make_dataset(
        tmp_path / "new/bids", {"participants.tsv": pd.Series({"sub-1": 60}, name="age").rename_axis("id").to_csv()}
    )
    run_group(settings_for(tmp_path / "new", reference=old_study))
    assert len(read(tmp_path / "new", "zscores")) == 1
