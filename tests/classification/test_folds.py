from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bids_app.classification.features import People
from bids_app.classification.folds import fewer_folds, make_folds

group_sizes = st.lists(st.integers(4, 20), min_size=2, max_size=3)


def cohort(sizes, sites=3):
    """The last five rows are in no class."""
    classes, random = np.append(np.repeat(np.arange(len(sizes)), sizes), [-1] * 5), np.random.default_rng(0)
    site = (np.arange(len(classes)) % sites).astype(str)
    return classes, People(
        random.uniform(50, 90, len(site)), random.choice(["F", "M"], len(site)), site, site, classes < 0
    )


def rows_tested(folds):
    return sorted(np.concatenate([fold.test for fold in folds]))


@given(group_sizes)
def test_leave_one_out_always_trains_on_the_same_counts(sizes):
    classes, people = cohort(sizes)
    folds = make_folds("loo", classes, people, seed=0)
    assert rows_tested(folds) == list(range(sum(sizes)))
    for fold in folds:
        assert fold.test[0] in fold.left_out
        assert sorted(classes[fold.left_out]) == list(range(len(sizes)))


@given(group_sizes)
def test_each_repeat_tests_everyone_once_in_stratified_folds(sizes):
    classes, people = cohort(sizes)
    folds = make_folds("repeated", classes, people, seed=0)
    assert len(folds) == 200
    assert rows_tested([fold for fold in folds if fold.repeat == 49]) == list(range(sum(sizes)))
    counts = np.array([np.bincount(classes[fold.test]) for fold in folds])
    assert np.all(np.abs(counts - np.array(sizes) / 4) < 1)


def test_partners_take_equal_turns():
    classes, people = cohort([50, 20])
    turns = np.bincount(np.concatenate([fold.left_out for fold in make_folds("loo", classes, people, seed=0)]))
    assert (set(turns[:50]), set(turns[50:])) == ({1, 2}, {3, 4})


def test_a_large_cohort_gets_fewer_repeats():
    assert [len(make_folds("repeated", *cohort([half, half]), seed=0)) // 4 for half in (400, 1000)] == [50, 20]


def test_the_holdout_halves_match_in_age_and_sex():
    classes, people = cohort([60, 40])
    (fold,) = make_folds("holdout", classes, people, seed=0)
    test, training = fold.test, np.setdiff1d(np.flatnonzero(classes >= 0), fold.test)
    assert np.bincount(classes[test]).tolist() == [30, 20]
    assert abs((people.sex[test] == "F").sum() - (people.sex[training] == "F").sum()) <= 1
    assert abs(people.age[test].mean() - people.age[training].mean()) < 0.5


def test_a_chance_difference_in_age_is_not_copied_to_the_holdout():
    classes, people = cohort([16, 16])
    differences = []
    for seed in range(100):
        ages = np.random.default_rng([seed, 1]).uniform(55, 85, len(classes))
        (fold,) = make_folds("holdout", classes, replace(people, age=ages), seed)
        tested = np.isin(np.arange(len(classes)), fold.test)
        differences.append(
            [np.diff([ages[half & (classes == c)].mean() for c in (0, 1)])[0] for half in (tested, ~tested)]
        )
    assert abs(np.corrcoef(np.transpose(differences))[0, 1]) < 0.3


def test_a_site_is_left_out_whole_with_its_other_people():
    classes, people = cohort([30, 30], sites=9)
    folds = make_folds("site", classes, people, seed=0)
    fewer = fewer_folds("site", folds, classes, people, seed=0)
    assert (len(folds), len(fewer)) == (9, 4)
    assert rows_tested(folds) == rows_tested(fewer) == list(range(60))
    for fold in (*folds, *fewer):
        assert not set(people.site[fold.test]) & set(np.delete(people.site, fold.left_out))


def test_a_site_that_holds_a_whole_class_is_never_left_out():
    classes, people = cohort([8, 8])
    people.site[classes == 1] = "9"
    assert all(classes[fold.test].max() == 0 for fold in make_folds("site", classes, people, seed=0))
