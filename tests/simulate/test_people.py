from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from bids_app.simulate.people import StudyPlan, brain_of, recruit
from bids_app.templates.structures import STRUCTURES

AT = {structure.name: index for index, structure in enumerate(STRUCTURES)}


@given(st.integers(1, 12), st.integers(0, 12), st.integers(1, 3), st.data())
def test_the_cohort_has_the_people_and_sessions_asked_for(controls, patients, sites, data):
    follow_up = data.draw(st.integers(0, controls + patients))
    visits = recruit(StudyPlan(controls, patients, follow_up=follow_up, sites=sites))
    first = {visit.number: visit for visit in visits if visit.session == 1}
    later = [visit for visit in visits if visit.session == 2]
    assert [visit.group for visit in first.values()] == ["CN"] * controls + ["AD"] * patients
    assert len(later) == follow_up
    assert all(visit.age == pytest.approx(first[visit.number].age + visit.years) for visit in later)


@given(st.integers(0, 10**6), st.integers(3, 10))
def test_further_visits_follow_the_first_two_and_leave_them_as_they_were(seed, count):
    plan = StudyPlan(2, 2, follow_up=2, seed=seed)
    visits = recruit(replace(plan, visits=count))
    assert [visit for visit in visits if visit.session <= 2] == recruit(plan)
    own = [visit for visit in visits if visit.number == 2]
    assert [visit.session for visit in own] == list(range(1, count + 1))
    assert np.diff([visit.years for visit in own]) == pytest.approx(1.5, abs=0.5 + 1e-9)
    assert [visit.age - own[0].age for visit in own] == pytest.approx([visit.years for visit in own])


@given(st.integers(0, 10**6), st.sampled_from(["AD", "FTD"]))
def test_without_an_effect_a_patient_is_a_control(seed, group):
    control = recruit(StudyPlan(1, 0, effect=0, seed=seed))[0]
    healthy, ill = brain_of(control), brain_of(replace(control, group=group))
    assert (healthy.icv_ml, healthy.ventricle_growth) == (ill.icv_ml, ill.ventricle_growth)
    assert np.array_equal(healthy.loss, ill.loss) and np.array_equal(healthy.flow, ill.flow)


@pytest.fixture(scope="module")
def cohort():
    visits = recruit(StudyPlan(150, 150, ftd=150))
    return visits, [brain_of(visit) for visit in visits]


@pytest.mark.parametrize(
    ("group", "quantity", "structure", "affected"),
    [
        ("AD", "loss", "left_hippocampus", True),
        ("AD", "loss", "right_middle_temporal", True),
        ("AD", "loss", "left_superior_frontal", False),
        ("AD", "flow", "left_posterior_cingulate", True),
        ("AD", "flow", "right_inferior_parietal", True),
        ("AD", "flow", "left_superior_frontal", False),
        ("FTD", "loss", "left_superior_frontal", True),
        ("FTD", "flow", "left_superior_frontal", True),
        ("FTD", "flow", "left_precuneus", False),
    ],
)
def test_each_disease_has_its_pattern_and_overlaps_with_controls(cohort, group, quantity, structure, affected):
    pairs = [(v.group == group, b) for v, b in zip(*cohort, strict=True) if v.group in ("CN", group)]
    harm = [getattr(brain, quantity)[AT[structure]] * (1 if quantity == "loss" else -1) for _, brain in pairs]
    auc = roc_auc_score([ill for ill, _ in pairs], harm)
    assert 0.7 < auc < 0.98 if affected else abs(auc - 0.5) < 0.1


def test_age_widens_the_ventricles(cohort):
    visits, brains = cohort
    assert np.corrcoef([visit.age for visit in visits], [brain.ventricle_growth for brain in brains])[0, 1] > 0.5
