from collections import Counter

import numpy as np
import pytest

from bids_app.cohort.people.table import read_people
from bids_app.errors import DataError, UsageError
from tests.cohorts import cohort_of, reasons, volumes_of


@pytest.fixture
def real(shared_data, tmp_path):
    def load(name, **options):
        path = shared_data / "tables" / "participants" / name / "participants.tsv"
        ids = [person for person, _ in reversed(read_people(path).keys)]
        return cohort_of(tmp_path, {"measures.tsv": volumes_of(ids)}, participants=path, **options)

    return load


@pytest.fixture
def people(tmp_path):
    def load(table, ids=("1", "2"), files=None, **options):
        return cohort_of(
            tmp_path, {"participants.tsv": table, "measures.tsv": volumes_of(ids), **(files or {})}, **options
        )

    return load


@pytest.mark.parametrize(
    ("name", "groups", "control", "sexes", "ageless"),
    [
        ("ds004504", {"A": 36, "F": 23, "C": 29}, "C", {"F": 44, "M": 44}, 0),
        ("ds000221", {"control": 318}, "control", {"F": 129, "M": 189}, 2),
        ("ds004392", {"control": 58}, "control", {"F": 19, "M": 39}, 0),
        ("ds003346", {"1": 64, "2": 74, "": 7}, "1", {"F": 20, "M": 116, "": 9}, 9),
        ("ds000240", {"control": 63}, "control", {"F": 35, "M": 28}, 0),
    ],
)
def test_real_tables(real, name, groups, control, sexes, ageless):
    cohort = real(name)
    assert (Counter(cohort.groups), cohort.control, Counter(cohort.covariates["sex"])) == (groups, control, sexes)
    assert [item.reason for item in cohort.excluded] == ["no age"] * ageless


def test_real_ages(real):
    binned, capped, commas, empty = map(real, ("ds000221", "ds004392", "ds002685", "ds000248"))
    assert binned.covariates["age"][0] == 57.5 and "midpoint" in binned.notes[-1]
    assert 89 in capped.covariates["age"] and "capped" in capped.notes[-1]
    assert (commas.covariates["age"].min(), commas.covariates["age"].max()) == (26.9, 40.8)
    assert reasons(empty) == {"sub-01": "no age", "sub-emptyroom": "not a person"}


def test_diagnosis_in_the_label_must_be_confirmed(real):
    assert "CTL (15), ODN (15), ODP (15). Name it with --control" in real("ds000245").conflicts[0]
    cohort = real("ds000245", control="CTL")
    assert cohort.is_control.sum() == 15
    assert cohort.covariates["age"][cohort.people == "sub-ODP02"] == 73


def test_ids_are_joined_whatever_their_prefix_zeros_or_order(people):
    cohort = people("Subject ID;Age\n8;80\nSUB-007;70\nTotal;150\n9;90\n", ["sub-007", "008", "x"])
    assert dict(zip(cohort.people, cohort.covariates["age"], strict=True)) == {"sub-007": 70, "sub-008": 80}
    assert reasons(cohort) == {"sub-x": "not in the table of people", "sub-9": "no result", "sub-Total": "not a person"}


def test_ids_that_differ_by_a_zero_stay_two_people(people):
    cohort = people("id,age\n1,60\n01,70\n", ["01", "1"])
    assert dict(zip(cohort.people, cohort.covariates["age"], strict=True)) == {"sub-01": 70, "sub-1": 60}


@pytest.mark.parametrize(
    "values", [("1", "2"), ("A", "C"), ("CN", "NC"), ("AD", "AD"), ("n/a", "n/a"), ("not healthy", "AD")]
)
def test_the_healthy_group_is_never_guessed(people, values):
    cohort = people("id,age,group\n1,60,{}\n2,70,{}\n".format(*values))
    assert cohort.control is None
    assert "--control" in cohort.conflicts[0]


@pytest.mark.parametrize("column", ["Diagnosis", "Research Group", "DX_bl", "clinical_label", "disease status"])
def test_the_column_of_diagnoses_is_found(people, column):
    cohort = people(f"id,age,{column},qc\n1,60,cn.,normal\n2,70,AD,normal\n3,70,CN,\n4,70,CN,\n5,70,,\n", "12345")
    assert (cohort.groups.tolist(), cohort.control) == (["CN", "AD", "CN", "CN", ""], "CN")


def test_two_candidate_columns_need_a_choice(people):
    table = "id,age,group,diagnosis\n1,60,placebo,CN\n2,70,drug,AD\n"
    with pytest.raises(UsageError, match=r"drug \(1\).*--group-column"):
        people(table)
    assert people(table, group_column="Diagnosis").control == "CN"
    assert people(table, group_column="none").is_control.all()
    with pytest.raises(UsageError, match=r"nobody is in that group.*AD \(1\), CN \(1\)"):
        people(table, group_column="diagnosis", control="HC")


def test_sex_codes_are_not_guessed(people):
    table = "id,age,sex\n1,60,1\n2,70,2.0\n"
    assert people(table).covariates["sex"].tolist() == ["1", "2"]
    sidecar = {"sex": {"Levels": {"1": {"Description": "Female"}, "2": "man"}}, "age": {"Units": "months"}}
    cohort = people(table, files={"participants.json": sidecar})
    assert (cohort.covariates["sex"].tolist(), cohort.covariates["age"][0]) == (["F", "M"], 5)


def test_impossible_and_contradictory_ages(people):
    assert reasons(people("id,age\n1,999\n2,-1\n")) == {
        "sub-1": "impossible age: 999 years",
        "sub-2": "impossible age: -1 years",
    }
    with pytest.raises(DataError, match=r"line 3.*sub-1 also has a row"):
        people("id,age\n1,60\n1,61\n")


def test_other_covariates(people):
    cohort = people("id,age,Edu,coil\n1,60,12,a\n2,70,n/a,b\n", covariates=("age", "edu", "coil"))
    np.testing.assert_array_equal(cohort.covariates["edu"], [12, np.nan])
    assert cohort.covariates["coil"].tolist() == ["a", "b"]
    with pytest.raises(UsageError, match="'iq' is in no table"):
        people("id,age\n1,60\n", covariates=("iq",))


def test_adni_as_clinica_writes_it(tmp_path):
    header = "session_id\tage\tdiagnosis\n"
    files = {
        "participants.tsv": "participant_id\tsex\tsite\tage_bl\tdiagnosis_sc\n"
        "sub-A\tF\t2\t70\tCN\nsub-B\tM\t130\t80\tCN\n",
        "sub-A/sub-A_sessions.tsv": header + "ses-M108\t79.2\tAD\nses-M012\tn/a\tn/a\nses-M000\t70.1\tMCI\n",
        "sub-B/sub-B_sessions.tsv": header + "ses-M000\tn/a\tn/a\nses-M024\tn/a\tCN\n",
        "measures.tsv": volumes_of(["sub-B\tM024", "A\tses-M108", "A\tM012", "A\tM000"], "id\tsession"),
    }
    cohort = cohort_of(tmp_path, files)
    assert [(scan.session[4:], scan.months) for scan in cohort.scans] == [
        ("M000", 0),
        ("M012", 12),
        ("M108", 108),
        ("M024", 24),
    ]
    assert cohort.groups.tolist() == ["MCI", "", "AD", "CN"]
    assert cohort.covariates["age"] == pytest.approx([70.1, 71.1, 79.2, 82])
    assert cohort.covariates["site"].tolist() == ["2", "2", "2", "130"]
    assert [(visit.months, visit.group) for visit in cohort.visits["sub-A"]] == [(0, "MCI"), (108, "AD")]


@pytest.mark.parametrize(
    ("sessions", "first"),
    [
        ("session_id\nses-10\nses-2\n", "ses-2"),
        ("session_id\nses-post\nses-pre\n", "ses-pre"),
        ("session_id\tacq_time\nses-a\t2021-01-01T10:00:00\nses-b\t2020-06-01\n", "ses-b"),
        ("session_id\tacq_time\nses-a\t13/01/2021\nses-b\t01.06.2020\nses-c\tn/a\n", "ses-b"),
        ("session_id\tage\nses-a\t71\nses-b\t70\n", "ses-b"),
    ],
)
def test_the_earliest_session_comes_first(tmp_path, sessions, first):
    names = [line.split("\t")[0] for line in sessions.splitlines()[1:]]
    files = {"sub-1/sub-1_sessions.tsv": sessions, "measures.tsv": volumes_of([f"sub-1_{name}" for name in names])}
    assert cohort_of(tmp_path, files).scans[0].session == first


def test_a_date_that_could_be_two_is_refused_only_if_the_order_rests_on_it(tmp_path):
    table = "id,session,date,vol\n1,{},03/04/2021,5\n1,{},04/03/2021,6\n"
    with pytest.raises(DataError, match="sub-1 rests on dates that are unclear"):
        cohort_of(tmp_path, {"measures.tsv": table.format("a", "b")})
    assert cohort_of(tmp_path, {"measures.tsv": table.format("M12", "bl")}).scans[0].session == "ses-bl"


def test_dates_outrank_labels_that_give_months(tmp_path):
    sessions = "session_id\tacq_time\nses-M00\t2020-01-01\nses-M12\t2021-07-01\n"
    files = {"sub-1/sub-1_sessions.tsv": sessions, "measures.tsv": volumes_of(["sub-1_ses-M00", "sub-1_ses-M12"])}
    assert [scan.months for scan in cohort_of(tmp_path, files).scans] == pytest.approx([0, 18], abs=0.1)
