import numpy as np
import pytest

from bids_app.api import fit_table
from bids_app.cohort.people.identifiers import split_name
from bids_app.dataset.timeline import months_of_label
from bids_app.errors import DataError
from tests.cohorts import cohort_of, healthy, process, volumes_of


def scanned(folder, dates, **options):
    files = {"participants.tsv": "participant_id\tage\nsub-1\t60\n"}
    for index, (session, date) in enumerate(dates.items()):
        stem = f"sub-1_ses-{session}"
        process(folder, stem, {"icv": 1500, "hippocampus": 8 - index})
        if date:
            files[f"sub-1/ses-{session}/{stem}_scans.tsv"] = f"filename\tacq_time\nanat/{stem}_T1w.nii.gz\t{date}\n"
    return cohort_of(folder, files, **options)


@pytest.mark.parametrize(
    ("dates", "options", "ages"),
    [
        ({"a": "2015-03-01T10:00:00", "b": "2023-03-01T09:00:00Z"}, {}, [60, 68]),
        ({"a": "2015-03-01", "b": "2023-03-01"}, {"session_label": ("b",)}, [68]),
        ({"M00": "2015-03-01", "M12": "2016-09-01", "M36": None}, {}, [60, 61.5, 63]),
        ({"20150301": None, "20190301": None}, {}, [60, 64]),
    ],
)
def test_age_advances_by_the_dates_of_scans(tmp_path, dates, options, ages):
    cohort = scanned(tmp_path, dates, **options)
    assert cohort.covariates["age"] == pytest.approx(ages, abs=0.01)
    assert not cohort.cautioned


@pytest.mark.parametrize(
    ("header", "rows", "ages"),
    [
        ("VISCODE,age_bl", ["1,bl,70", "1,m60,70", "2,m24,80"], [70, 75, 82]),
        ("VISCODE,AGE", ["1,bl,70", "1,m06,70", "1,m60,70", "2,m24,80"], [70, 70.5, 75, 82]),
        (
            "session,age",
            ["1,bl,70", "1,m06,70", "2,bl,80", "2,m24,82.5", "3,bl,60", "3,m24,62"],
            [70, 70, 80, 82.5, 60, 62],
        ),
        ("session,age,age_bl", ["1,bl,,70", "1,m12,,70", "2,m12,81.4,80"], [70, 71, 81.4]),
        ("Visit,MR Delay,age_bl", ["1,1,0,70", "1,2,1461,70"], [70, 74]),
        ("Visit,date,age_bl", ["1,1,42000,70", "1,2,43461,70"], [70, 74]),
        ("Visit,EXAMDATE,age", ["1,bl,13/01/2010,70", "1,m12,12/07/2011,70"], [70, 71.5]),
    ],
)
def test_an_age_at_baseline_advances(tmp_path, header, rows, ages):
    table = f"id,{header},volume\n" + "".join(f"{row},{5 + index}\n" for index, row in enumerate(rows))
    assert cohort_of(tmp_path, {"measures.tsv": table}).covariates["age"] == pytest.approx(ages, abs=0.01)


def test_a_follow_up_that_nothing_times_has_a_caution():
    first = healthy(40).assign(session="1")
    table = first.iloc[[*range(40), 0]].assign(session=["1"] * 40 + ["2"], hippocampus=[*first.hippocampus, 7])
    cautions = fit_table(table).cautions
    assert list(cautions[cautions.str.contains("earlier session")].index) == [("sub-0x00000", "ses-2")]


def test_labels_that_tell_the_time():
    labels = {"M012": 12, "bl": 0, "2y": 24, "year3": 36, "d0487": 16, "FU18m": 18}
    assert [months_of_label(f"ses-{label}") for label in labels] == pytest.approx(list(labels.values()))
    assert np.isnan([months_of_label(f"ses-{label}") for label in ("1", "m1", "w2", "post", "3T")]).all()


@pytest.mark.parametrize(
    ("header", "years"), [("Age (on day of scan)", 72), ("Age (within 30 days)", 72), ("Age (in months)", 6)]
)
def test_the_unit_of_age_in_a_header(tmp_path, header, years):
    assert cohort_of(tmp_path, {"measures.tsv": f"id,{header},volume\n1,72,5\n"}).covariates["age"] == [years]


@pytest.mark.parametrize("name", ["SES", "ses", "Visit"])
def test_a_column_of_one_row_a_person_is_not_the_session(tmp_path, name):
    files = {"participants.tsv": f"id,age,{name}\n1,60,2\n2,70,5\n", "measures.tsv": volumes_of(["1_ses-a", "2_ses-a"])}
    assert cohort_of(tmp_path, files).covariates["age"].tolist() == [60, 70]


def test_visits_are_sessions_and_socioeconomic_status_is_not(tmp_path):
    table = "Subject ID,Visit,SES,M/F,Age,volume\nA,1,2,F,70,5\nA,2,2,F,72,4\nB,1,3,M,80,6\n"
    cohort = cohort_of(tmp_path, {"measures.tsv": table})
    assert [scan.key for scan in cohort.scans] == [("sub-A", "ses-1"), ("sub-A", "ses-2"), ("sub-B", "ses-1")]
    assert cohort.covariates["sex"].tolist() == ["F", "F", "M"]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("/data/sub-01/ses-2/anat/sub-01_ses-2_T1w.nii.gz", ("sub-01", "ses-2")),
        ("subjects/sub-01/ses-2/mri/norm.mgz", ("sub-01", "ses-2")),
        ("sub-01/", ("sub-01", "")),
        ("P07_T1", ("sub-P07", "")),
        ("12/2020", ("sub-12/2020", "")),
    ],
)
def test_ids_as_tools_write_them(name, key):
    assert split_name(name) == key


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        ("thyroid_disease", {"0": "healthy", "1": "hypothyroid"}),
        ("kidney", {"0": "healthy", "1": "impaired"}),
        ("MMSE", {"0": "dementia", "1": "normal"}),
    ],
)
def test_levels_alone_make_no_diagnosis(tmp_path, column, levels):
    files = {
        "participants.tsv": f"id,age,{column}\n1,60,0\n2,70,1\n",
        "participants.json": {column: {"Levels": levels}},
        "measures.tsv": volumes_of("12"),
    }
    assert cohort_of(tmp_path, files).is_control.all()
    files["participants.tsv"] = files["participants.tsv"].replace(column, "arm")
    files["participants.json"] = {"arm": {"Levels": {"0": "healthy control", "1": "schizophrenia"}}}
    assert cohort_of(tmp_path, files).is_control.tolist() == [True, False]


def test_an_empty_column_of_diagnoses_by_session_makes_nobody_healthy(tmp_path):
    assert cohort_of(tmp_path, {"measures.tsv": "id,session,DX,volume\n1,a,,5\n"}).control is None


def test_phenotypes_give_diagnoses_and_what_the_other_tables_lack(tmp_path):
    files = {
        "participants.tsv": "id,age\n1,60\n2,70\n",
        "phenotype/clinic.tsv": "participant_id\tdiagnosis\tage\nsub-1\t0\t50\nsub-2\t1\t50\n",
        "phenotype/clinic.json": {"diagnosis": {"Levels": {"0": "control", "1": "AD"}}},
        "phenotype/tests.tsv": "participant_id\tMMSE\nsub-2\t21\nsub-1\t29\n",
        "phenotype/diary.tsv": "participant_id\tsession_id\tmood\nsub-1\tses-1\t3\nsub-1\tses-1\t4\n",
        "measures.tsv": volumes_of("12"),
    }
    cohort = cohort_of(tmp_path, files, test=("MMSE",))
    assert (cohort.is_control.tolist(), cohort.covariates["age"].tolist()) == ([True, False], [60, 70])
    assert (cohort.tested["MMSE"].tolist(), cohort.scans[0].session) == ([29, 21], "")
    with pytest.raises(DataError, match=r"clinic\.tsv.*may hold the diagnoses"):
        cohort_of(tmp_path, files | {"phenotype/clinic.tsv": "who\tdiagnosis\n1\tAD\n"})
