"""A quantity that is declared once reaches every output, with no other code."""

from dataclasses import replace

import numpy as np
import pytest

from bids_app.group import run_group
from bids_app.participant.scoring import score_participant
from bids_app.quantities import QUANTITIES, Column, Quantity
from bids_app.report.participant import write_participant_report
from tests.cohorts import healthy, process, read, settings_for

WATER = Quantity(
    kind="water",
    version="1",
    suffix="T1w",
    table="water",
    columns=(Column("water_percent", "_water", "%", "Water"),),
    abnormal=lambda region: "high",
    classified=("left_amygdala", "right_amygdala"),
    title="Water content",
    main_regions=("amygdala",),
    total_regions=(),
    followed_regions=("amygdala",),
    curve_measures=("left_amygdala_water",),
)


def test_a_new_quantity_reaches_the_cohort_norms_classifiers_and_both_reports(tmp_path, monkeypatch):
    monkeypatch.setitem(QUANTITIES, WATER.kind, WATER)
    monkeypatch.setattr("bids_app.report.participant._sections", lambda *scans: [])  # these people have no images
    people, random = healthy(30).assign(group=["CN", "CN", "AD"] * 10), np.random.default_rng(0)
    for row in people.itertuples():
        water = {"name": list(WATER.classified), "water_percent": random.normal(80 + 6 * (row.group == "AD"), 1, 2)}
        volumes = {"icv": row.icv, "hippocampus": row.hippocampus}
        process(tmp_path, row.participant_id, volumes, tables={"seg-structures_water": water}, Segmentations=[])
    people.iloc[:, :5].to_csv(tmp_path / "bids/participants.tsv", sep="\t", index=False)
    settings = replace(settings_for(tmp_path, features=("water",), permutations=0), no_report=False)
    run_group(settings)

    assert read(tmp_path, "measures").left_amygdala_water.median() == pytest.approx(80.5, abs=1)
    assert read(tmp_path, "zscores").left_amygdala_water[2::3].min() > 2  # which a share of head size would hide
    assert read(tmp_path, "flags").flagged[2::3].str.contains("left_amygdala_water").all()
    assert read(tmp_path, "performance").set_index("features").auc["water"] == 1
    assert "Left amygdala water" in (tmp_path / "out/group/figures/age_morphoflow.svg").read_text(encoding="utf-8")

    score_participant(replace(settings, reference=tmp_path / "out"), "0x00002")
    write_participant_report(settings.bids_dir, settings.output_dir, "0x00002")
    page = (tmp_path / "out/sub-0x00002.html").read_text(encoding="utf-8")
    assert "Water content" in page and page.count("amygdala water</b>") == 2
