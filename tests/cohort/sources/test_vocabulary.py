"""Tables as other tools write them, and columns that are no measures."""

import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bids_app.api import fit_table, score_table
from bids_app.cohort.sources.vocabulary import meanings
from bids_app.errors import DataError, UsageError
from tests.cohorts import healthy

# The ids' column and form, the head size, both hippocampi, a ventricle, a structure that we do not name, and the unit.
TOOLS = {
    "aseg.tsv": (
        "Measure:volume",
        "{}",
        "EstimatedTotalIntraCranialVol",
        "Left-Hippocampus",
        "Right-Hippocampus",
        "Left-Lateral-Ventricle",
        "CC_Anterior",
        1000,
    ),
    "from_r.tsv": (
        "Measure.volume",
        "{}/",
        "eTIV",
        "Left.Hippocampus",
        "Right.Hippocampus",
        "Left.Lateral.Ventricle",
        "wm.lh.insula",
        1000,
    ),
    "synthseg.tsv": (
        "subject",
        "{}_T1w",
        "total intracranial",
        "left hippocampus",
        "right hippocampus",
        "left lateral ventricle",
        "ctx-lh-bankssts",
        1000,
    ),
    "dlmuse.tsv": ("MRID", "{}_T1w", "702", "48", "47", "52", "205", 1000),
    "nichart.tsv": ("MRID", "{}", *(f"DL_MUSE_Volume_{number}" for number in (702, 48, 47, 52, 205)), 1000),
    "cat.tsv": ("names", "/study/label/{}_T1w", "TIV", "lHip", "rHip", "lLatVen", "lAntOrbGy", 1),
    "cat_names.tsv": (
        "names",
        "{}_T1w",
        "TIV",
        "Left Hippocampus",
        "Right Hippocampus",
        "Left Lateral Ventricle",
        "Left PP planum polare",
        1,
    ),
    "mine.tsv": ("id", "{}", "ICV (ml)", "LeftHippoVol", "hippocampus_R", "lateral_ventricle_left", "CA1_vol", 1),
}


@pytest.fixture(scope="module")
def people():
    table = healthy(48).assign(group=["CN", "CN", "AD"] * 16)
    return table.assign(hippocampus=table.hippocampus * np.where(table.group == "AD", 0.7, 1))


@pytest.mark.parametrize("file", TOOLS)
def test_a_tools_table_is_read_as_it_is_written(tmp_path, people, file):
    ids, form, *names, scale = TOOLS[file]
    volumes = [
        people.icv,
        0.49 * people.hippocampus,
        0.51 * people.hippocampus,
        people.ventricles,
        people.icv**0.5 / 40,
    ]
    table = pd.DataFrame({ids: people.participant_id.map(form.format), "MMSE": 30 - people.index % 7})
    table.assign(**{name: scale * ml for name, ml in zip(names, volumes, strict=True)}).to_csv(
        tmp_path / file, sep="\t", index=False
    )
    fitted = fit_table(tmp_path / file, people.iloc[:, :5])
    found = fitted.norms.table
    assert (found.names, found.head_size) == (tuple(names), names[0])
    assert [one.abnormal for one in found.measures] == ["both", "low", "low", "high", "low"]
    assert {(one.kind, one.units) for one in found.measures} == {("volume", "mL" if scale == 1 else "mm^3")}
    np.testing.assert_allclose(found.region("hippocampus"), scale * people.hippocampus)
    np.testing.assert_allclose(fitted.zscores[names[3]], fit_table(people).zscores.ventricles, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["MMSE", "CDR", "Unnamed: 0", "X", "47", "SurfaceHoles", "slice_thickness", "CSF_tau", "Hippocampus_bl", "WM"],
)
def test_other_numbers_are_not_measures_and_are_named(people, name):
    fitted = fit_table(people.assign(**{name: 10.0 + people.index}))
    assert list(fitted.zscores) == ["icv", "hippocampus", "ventricles"]
    assert any(f"not used as measures: {name}." in note for note in fitted.notes)


@pytest.mark.parametrize(
    "names", [["lh_entorhinal_thickness"], ["lentorhinal", "lprecuneus", "lfusiform", "rprecuneus"], ["nWBV"]]
)
def test_only_volumes_are_divided_by_head_size(people, names):
    rng = np.random.default_rng(0)
    table = people.assign(**{name: rng.normal(2.5, 0.1, len(people)) for name in names})
    with_head, alone = fit_table(table), fit_table(table.drop(columns="icv"))
    pd.testing.assert_frame_equal(with_head.zscores[names], alone.zscores[names])


def test_cat12s_fluid_within_the_hippocampus_is_not_the_hippocampus():
    names = ["names", "Left Hippocampus", "Left Lateral Ventricle"]
    found = {
        tissue: [(one.structure, one.tissue) for one in meanings(names, f"ROI_neuromorphometrics_{tissue}").values()]
        for tissue in ("Vgm", "Vcsf")
    }
    assert found["Vgm"] == [("left_hippocampus", "grey"), ("", "grey")]
    assert found["Vcsf"] == [("", "fluid"), ("left_lateral_ventricle", "fluid")]


def test_unknown_columns_stop_the_run_with_the_option_to_paste(people):
    table = people.rename(columns={"hippocampus": "roi 1", "ventricles": "roi 2"})
    with pytest.raises(DataError, match="--measure-columns") as refused:
        fit_table(table)
    pasted = shlex.split(str(refused.value).partition("--measure-columns")[2])
    for columns in (pasted, "ROI*"):
        fitted = fit_table(table, measure_columns=columns)
        np.testing.assert_allclose(fitted.zscores["roi 1"], fit_table(people).zscores.hippocampus)
    assert list(fit_table(people, measure_columns="hip*").zscores) == ["icv", "hippocampus"]
    assert list(fitted.score(table[:2].assign(amygdala=3.0)).zscores) == ["icv", "roi 1", "roi 2"]
    with pytest.raises(UsageError, match=r"roi_3 matches no column.*roi 1"):
        fit_table(table, measure_columns="roi_3")


def test_a_sidecar_declares_measures_but_not_what_describes_people(tmp_path, people):
    people.assign(a=people.ventricles, education=people.age / 4).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "t.json").write_text('{"a": {"Units": "cm3"}, "education": {"Units": "years"}}')
    assert list(fit_table(tmp_path / "t.csv").zscores) == ["icv", "hippocampus", "ventricles", "a"]


def in_mm3(table, *names):
    return table.assign(**{name: table[name] * 1000 for name in names or ("icv", "hippocampus", "ventricles")})


def test_rows_in_other_units_are_left_out_and_named(people):
    slipped = people.index % 4 == 0
    mixed = pd.concat([in_mm3(people[slipped], "icv"), in_mm3(people[~slipped])])
    fitted = fit_table(mixed)
    assert fitted.excluded.participant.tolist() == people.participant_id[slipped].tolist()
    sound = fit_table(people[~slipped]).zscores.hippocampus
    np.testing.assert_allclose(fitted.zscores.hippocampus.dropna(), sound, atol=1e-4)


@pytest.mark.parametrize("head", [True, False])
def test_a_model_refuses_other_units_and_scores_severe_atrophy(tmp_path, people, head):
    columns = people.columns if head else people.columns.drop("icv")
    fit_table(in_mm3(people)[columns]).save(tmp_path)
    new = healthy(1, seed=1)
    with pytest.raises(DataError, match=r"hippocampus near .* other units"):
        score_table(in_mm3(new, "icv")[columns], tmp_path)
    ill = score_table(in_mm3(new.assign(hippocampus=1.5, ventricles=300))[columns], tmp_path)
    assert ill.flagged[["hippocampus", "ventricles"]].all(axis=None)


def test_stated_units_must_fit_the_structure(people):
    with pytest.raises(DataError, match=r"'hippocampus'.*given as mm\^3.*only be in mL"):
        fit_table(people, units={"hippocampus": "mm3"})


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text("lrhLHVol_ -.()3²mipctx", max_size=12), max_size=4))
def test_any_names_can_be_read(names):
    assert set(meanings(names, "")) <= set(names)
