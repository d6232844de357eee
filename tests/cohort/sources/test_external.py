import numpy as np
import pytest

from bids_app.api import fit_table
from bids_app.errors import DataError
from bids_app.quantities import abnormal_direction
from tests.cohorts import cohort_of, healthy, reasons, volumes_of


@pytest.mark.parametrize("name", ["Left-Inf-Lat-Vent", "3rd-Ventricle", "CSF", "total_csf", "WM-hypointensities"])
def test_fluid_is_abnormal_when_high(name):
    assert abnormal_direction(name) == "high"


@pytest.mark.parametrize("name", ["Left-VentralDC", "BrainSegVolNotVent", "left_ventral_diencephalon", "CortexVol"])
def test_tissue_is_abnormal_when_low(name):
    assert abnormal_direction(name) == "low"


def test_columns_units_and_sidecar(tmp_path):
    files = {
        "measures.tsv": "id\tAge\tdx\teTIV\tVol\tthick\trater\n1\t60\tCN\t1.5e6\t4000\t2.5\tAB\n",
        "measures.json": {"thick": {"Units": "mm", "Abnormal": "High"}},
    }
    cohort = cohort_of(tmp_path, files)
    assert [tuple(vars(measure).values()) for measure in cohort.sources["measures"].measures] == [
        ("eTIV", "volume", "mm^3", "both"),
        ("Vol", "volume", "mm^3", "low"),
        ("thick", "other", "mm", "high"),
    ]
    assert (cohort.control, cohort.covariates["age"].tolist()) == ("CN", [60])
    assert {one.column: one.read_as for one in cohort.columns}["rater"] == "text, not a measure"


def test_the_table_of_people_outweighs_the_table_of_measures(tmp_path):
    files = {"measures.tsv": "id,session,group,vol\n1,a,AD,3\n", "participants.tsv": "id,age,diagnosis\n1,60,CN\n"}
    assert cohort_of(tmp_path, files).groups.tolist() == ["CN"]


def test_impossible_values(tmp_path):
    table = healthy(12)
    table.loc[0, "icv"], table.loc[1, "hippocampus"], table.loc[2, "ventricles"] = 12.16, 0, -999
    table.loc[3, "hippocampus"], table.loc[4, "icv"] = 8000, np.nan
    fitted = fit_table(table)
    found = list(dict(sorted(reasons(fitted.cohort).items())).values())
    for reason, words in zip(
        found, ["head size: 12 mL", "hippocampus is 0", "is -999", "is 8000", "no head size"], strict=True
    ):
        assert words in reason
    assert fitted.zscores.isna().sum().tolist() == [1, 3, 2]


def test_abide_head_sizes(shared_data):
    fitted = fit_table(shared_data / "tables" / "abide1.tsv")
    assert fitted.excluded.reason.str.contains("outside 800").sum() == 29
    assert fitted.cohort.sources["measures"].icv.min() >= 800_000


def test_one_scan_under_two_ids_is_named_and_fitted_once():
    table = healthy(20)
    table.iloc[7, 1:] = table.iloc[2, 1:]
    fitted = fit_table(table)
    assert "duplicate of sub-0x00002" in reasons(fitted.cohort)["sub-0x00007"]
    assert fitted.norms.model.families[0].controls == 19
    np.testing.assert_allclose(fitted.zscores.iloc[7], fitted.zscores.iloc[2])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (volumes_of(["1", "sub-1"]), "also on line 2"),
        ("id,vol\n1,4\n2,5\n3,failed\n", "line 4, column 'vol'"),
        ("id,v,w\n1,4,5\n2,5", "line 3"),
        ("id,v\n1,4\n,5\n", "no id"),
        ("id,name\n1,a\n", "no column of numbers"),
    ],
)
def test_refusals(tmp_path, table, message):
    with pytest.raises(DataError, match=message):
        cohort_of(tmp_path, {"measures.tsv": table})


def test_head_sizes_that_are_mostly_zero_cost_only_their_own_rows(tmp_path):
    rows = "".join(f"sub-{n}\t70\t{1500 * (n == 1)}\t{7 + n / 10}\n" for n in (1, 2, 3))
    cohort = cohort_of(tmp_path, {"measures.tsv": f"participant_id\tage\ticv\thippocampus\n{rows}"})
    assert cohort.people.tolist() == ["sub-1"]
