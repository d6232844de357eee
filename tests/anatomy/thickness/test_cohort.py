"""Thickness in a cohort: it reaches every output, and where it cannot be measured nothing else is lost."""

from dataclasses import replace

import numpy as np
import pytest

from bids_app.anatomy.thickness.regions import PARCEL_NAMES, thickness_rows
from bids_app.group import run_group
from tests.cohorts import healthy, process, read, settings_for


def run(folder, measured, features=("hippocampus", "thickness")):
    """Run the group level on 30 people, of whom those for whom `measured` holds have a thickness."""
    people, random = healthy(30).assign(group=["CN", "CN", "AD"] * 10), np.random.default_rng(0)
    for row in people.itertuples():
        mm = random.normal(2.5 - 0.4 * (row.group == "AD"), 0.1, 62) * (1 if measured(row.Index) else np.nan)
        rows = thickness_rows(dict(zip(PARCEL_NAMES, mm, strict=True)), dict.fromkeys(PARCEL_NAMES, 1))
        table = {"name": list(rows), "thickness_mm": list(rows.values())}
        volumes = {"icv": row.icv, "left_hippocampus": row.hippocampus / 2, "right_hippocampus": row.hippocampus / 2}
        qc = {"Segmentations": [], "NotMeasured": {} if measured(row.Index) else {"thickness": "Too coarse."}}
        process(folder, row.participant_id, volumes, tables={"seg-structures_thickness": table}, **qc)
    people.iloc[:, :5].to_csv(folder / "bids/participants.tsv", sep="\t", index=False)
    run_group(replace(settings_for(folder, features=features, permutations=0), no_report=False))
    return (folder / "out/group.html").read_text(encoding="utf-8")


def test_thickness_reaches_the_norms_classifiers_and_report(tmp_path):
    page = run(tmp_path, lambda row: True)
    assert read(tmp_path, "measures").cortex_thickness.median() == pytest.approx(2.5, abs=0.03)
    assert read(tmp_path, "zscores").ad_signature_thickness[2::3].max() < -4  # which a share of head size would hide
    assert read(tmp_path, "performance").set_index("features").auc["thickness"] == 1
    assert "AD signature thickness" in page


def test_a_cohort_without_thickness_hears_nothing_of_it(tmp_path):
    page = run(tmp_path, lambda row: False, features=("hippocampus",))
    assert "thickness" not in page.lower()
    assert read(tmp_path, "zscores").left_hippocampus.notna().sum() == 30
    assert set(read(tmp_path, "performance").features) == {"hippocampus", "covariates"}


def test_a_few_coarse_scans_keep_their_other_measures(tmp_path):
    run(tmp_path, lambda row: row >= 3)
    assert read(tmp_path, "zscores")[["left_hippocampus", "cortex_thickness"]].notna().sum().tolist() == [30, 27]
    predicted = read(tmp_path, "predictions").groupby("features").participant_id.nunique()
    assert (predicted["hippocampus"], predicted["thickness"]) == (30, 27)
