"""The built-in norms, on made-up results whose values come from the literature on healthy people."""

import numpy as np
import pandas as pd
import pytest

from bids_app.cohort.cohort import OWN
from bids_app.errors import DataError
from bids_app.group import run_group
from bids_app.io.files import read_json
from bids_app.norms.run.reference import Reference
from bids_app.participant.scoring import score_participant
from bids_app.quantities import VOLUME
from tests.cohorts import T1W, process, read, settings_for
from tests.datasets import make_dataset

# A healthy woman of 70, in mL. Of these, the last two have no built-in norms.
HEALTHY = {
    "icv": 1400,
    "left_hippocampus": 3.7,
    "right_hippocampus": 3.8,
    "left_lateral_ventricle": 12.0,
    "right_lateral_ventricle": 11.5,
    "left_entorhinal": 1.8,
    "left_pallidum": 1.6,
}


def patient(folder, age=70, sex="F", options=None, qc=None, **values):
    """Score one person as the participant level does. Returns the scores and their sidecar, or None."""
    process(folder, "sub-1", HEALTHY | values, **(qc or {}))
    make_dataset(folder / "bids", {"participants.tsv": f"participant_id\tage\tsex\nsub-1\t{age}\t{sex}\n"})
    score_participant(settings_for(folder, "participant", **(options or {})), "1")
    path = folder / "out/sub-1/anat/sub-1_zscores.tsv"
    return (pd.read_table(path, index_col="name"), read_json(path.with_suffix(".json"))) if path.exists() else None


def clinic(folder, count, scale=1.0, patients=1):
    """Controls whose hippocampi this scanner measures `scale` times too large, and patients who have lost a quarter."""
    random, rows = np.random.default_rng(0), []
    for index in range(count + patients):
        size = scale * random.normal(1, 0.03) * (0.75 if index >= count else 1)
        process(folder, f"sub-{index}", HEALTHY | {"left_hippocampus": 3.7 * size, "icv": 1400 + index})
        rows.append(f"sub-{index}\t{68 + index % 5}\tF\t{'AD' if index >= count else 'CN'}\n")
    make_dataset(folder / "bids", {"participants.tsv": "participant_id\tage\tsex\tgroup\n" + "".join(rows)})


def test_they_are_of_the_present_method():
    """If this fails, process the IXI scans again and run scripts/fit_builtin_norms.py."""
    assert Reference.built_in().norms[OWN].provenance["methods"] == {"volume": VOLUME.version}


def test_atrophy_is_flagged_and_health_is_not(tmp_path):
    healthy, sidecar = patient(tmp_path / "healthy")
    assert set(healthy.flag.dropna()) == {"normal"} and sidecar["Cautions"] == []
    assert healthy.z[["left_entorhinal", "left_pallidum"]].isna().all()
    assert all(words in sidecar["Reference"]["Description"] for words in ("131", "21 to 82", "Philips 3 T"))
    ill, _ = patient(tmp_path / "ill", left_hippocampus=2.6, left_lateral_ventricle=35)
    assert ill.flag[["left_hippocampus", "hippocampus_asymmetry", "left_lateral_ventricle"]].tolist() == [
        "low",
        "low",
        "high",
    ]
    assert ill.value.hippocampus_asymmetry == pytest.approx(-37.5)


def test_the_very_old_are_expected_to_have_less_and_are_told_where_that_comes_from(tmp_path):
    """From 70 to 90, NOMIS has the hippocampus fall by 15% and the lateral ventricle grow by 73%."""
    (younger, _), (older, sidecar) = patient(tmp_path / "70"), patient(tmp_path / "90", age=90)
    ratio = older.expected / younger.expected
    assert ratio.left_hippocampus == pytest.approx(0.85, abs=0.07)
    assert ratio.left_lateral_ventricle == pytest.approx(1.73, abs=0.45)
    assert "published norms" in older.caution.left_hippocampus and "At 90" in sidecar["Cautions"][0]


@pytest.mark.parametrize(
    "case",
    [
        {"age": 17},
        {"age": 96},
        {"age": "n/a"},
        {"age": "old"},
        {"options": {"built_in_norms": False}},
        {"qc": {"SkullStripped": True}},
        {"qc": {"parameters": {"bias": "n4"}}},
        {"qc": {"fail": True}},
    ],
    ids=str,
)
def test_they_score_nothing_that_they_were_not_made_for(tmp_path, case):
    assert patient(tmp_path, **case) is None


@pytest.mark.parametrize(
    ("protocol", "words"), [({"MagneticFieldStrength": 6.98}, "7 T"), ({"MP2RAGE": True}, "MP2RAGE")]
)
def test_untried_scans_carry_a_caution(tmp_path, protocol, words):
    scores, sidecar = patient(tmp_path, qc={"Acquisition": T1W | protocol})
    assert words in scores.caution.left_hippocampus and words in sidecar["Cautions"][0]


@pytest.mark.parametrize("sex", ["n/a", "2"])
def test_an_unknown_sex_is_taken_as_the_average(tmp_path, sex):
    woman, man, (unknown, sidecar) = (
        patient(tmp_path / "f")[0],
        patient(tmp_path / "m", sex="M")[0],
        patient(tmp_path, sex=sex),
    )
    assert woman.expected.icv < unknown.expected.icv < man.expected.icv and "sex" in sidecar["Cautions"][0]


def test_a_cohort_with_too_few_controls_uses_them(tmp_path):
    clinic(tmp_path, 2)
    run_group(settings_for(tmp_path))
    assert read(tmp_path, "flags").flagged.str.contains("left_hippocampus").tolist() == [False, False, True]
    assert "built-in norms were used" in (tmp_path / "out/group/notes.tsv").read_text()
    assert "Potvin" in (tmp_path / "out/group/methods.json").read_text()
    with pytest.raises(DataError, match="Too few controls"):
        run_group(settings_for(tmp_path, built_in_norms=False))


def test_a_clinic_adapts_them_with_a_few_controls(tmp_path):
    """This scanner's hippocampi read 25% large, which hides the patient's loss until its offset is known."""
    clinic(tmp_path, 8, scale=1.25)
    run_group(settings_for(tmp_path, adapt_site=True))
    z = read(tmp_path, "zscores").left_hippocampus
    assert abs(z[:8].mean()) < 0.6 and z[8] < -2
    unadapted, _ = patient(tmp_path / "before", left_hippocampus=3.5)
    adapted, sidecar = patient(tmp_path / "after", left_hippocampus=3.5, options={"reference": tmp_path / "out"})
    assert (unadapted.flag.left_hippocampus, adapted.flag.left_hippocampus) == ("normal", "low")
    assert "adapted to this site" in sidecar["Reference"]["Description"]
    assert patient(tmp_path / "child", age=12, options={"reference": tmp_path / "out"})[0].z.isna().all()
