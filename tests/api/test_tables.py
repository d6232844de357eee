"""Norms and classifiers on DataFrames, against the command and against scikit-learn."""

import doctest
import inspect
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from bids_app import api
from bids_app.api import LinearSVM, NormativeModel, classify_table, fit_table
from bids_app.errors import DataError, UsageError
from bids_app.group import run_group
from tests.cohorts import healthy, read, settings_for
from tests.datasets import make_dataset


@pytest.fixture(scope="module")
def table():
    people = healthy(60, sites=2).assign(group=["CN", "CN", "AD"] * 20)
    return people.assign(hippocampus=people.hippocampus * np.where(people.group == "AD", 0.85, 1))


def test_a_frame_gives_what_the_command_writes(table, tmp_path):
    root = make_dataset(tmp_path / "bids", {"table.tsv": table.to_csv(sep="\t", index=False)})
    options = {"cv": ("repeated", "site"), "permutations": 99, "seed": 3}
    run_group(settings_for(tmp_path, measures=root / "table.tsv", **options))
    found = classify_table(table.set_index("participant_id"), **options)
    for name in ("performance", "predictions", "comparisons"):
        numbers = read(tmp_path, name).drop(columns="session_id", errors="ignore").select_dtypes("number")
        np.testing.assert_allclose(getattr(found, name)[numbers.columns], numbers, rtol=1e-6)
    np.testing.assert_allclose(found.region_weights.weight, read(tmp_path, "maps/region_weights").weight, rtol=1e-6)
    z = fit_table(table).zscores
    np.testing.assert_allclose(z, read(tmp_path, "zscores")[z.columns], atol=1e-5)


def test_no_file_is_written(table, monkeypatch):
    fit_table(table)  # imports may write their own caches
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    monkeypatch.setattr(Path, "open", None)
    assert fit_table(table).score(table[:3]).zscores.notna().all(axis=None)


def test_a_column_in_other_units_is_not_divided_by_head_size(table):
    table = table.assign(depth=np.random.default_rng(0).normal(2.5, 0.1, len(table)))
    norms = fit_table(table, units={"depth": "mm"}, abnormal={"depth": "high"}, model="linear")
    alone = fit_table(table.drop(columns="icv"), units={"depth": "mm"}, model="linear")
    np.testing.assert_allclose(norms.zscores.depth, alone.zscores.depth, atol=1e-9)
    assert (norms.flagged.depth == (norms.centiles.depth > 90)).all()
    assert norms.score(table[:2]).zscores.depth.notna().all()


def test_missing_values_of_every_kind_are_missing(table):
    holed = table.astype({"sex": "category", "age": "Float64"}).assign(site=[None, *table.site[1:]])
    holed.loc[1, "age"], holed.loc[2, "hippocampus"] = pd.NA, np.nan
    z = fit_table(holed).zscores
    assert z.isna().sum(axis=1).tolist()[:4] == [0, 3, 1, 0]


@pytest.mark.parametrize(
    ("function", "options", "named"),
    [
        (fit_table, {"model": "log-normal"}, "'lognormal'"),
        (fit_table, {"units": {"hipocampus": "mL"}}, "hipocampus"),
        (fit_table, {"units": "mL"}, "units"),
        (fit_table, {"abnormal": {"icv": "small"}}, "small"),
        (fit_table, {"covariates": [1]}, "covariates"),
        (fit_table, {"participants": [1]}, "participants"),
        (classify_table, {"cv": "kfold"}, "kfold"),
        (classify_table, {"features": ["voxels"]}, "voxels"),
        (classify_table, {"permutations": -1}, "permutations"),
        (classify_table, {"prevalence": 20}, "prevalence"),
    ],
)
def test_a_wrong_parameter_is_named(table, function, options, named):
    with pytest.raises(UsageError, match=named):
        function(table, **options)


def test_a_bad_cell_is_found_by_its_row(table):
    with pytest.raises(DataError, match="table, row 4, column 'icv'"):
        fit_table(table.assign(icv=table.icv.astype(object).where(table.index != 4, "failed")))


def test_the_norms_keep_the_order_of_rows_and_fit_the_training_controls_alone(table):
    X, y = table.drop(columns="group")[::-1], table.group[::-1]
    model = NormativeModel().set_output(transform="pandas")
    z = model.fit_transform(X, y)
    assert list(z) == ["icv", "hippocampus", "ventricles"] and z.index.equals(X.index)
    worse = X.assign(hippocampus=X.hippocampus.where(y == "CN", 3))
    pd.testing.assert_frame_equal(clone(model).fit(worse, y).transform(X), model.transform(X))
    np.testing.assert_allclose(model.transform(X)[::-1], fit_table(table).score(table).zscores, atol=1e-6)


def test_a_pipeline_of_both_finds_the_disease_and_nothing_in_shuffled_labels(table):
    pipeline, folds = make_pipeline(NormativeModel(control="CN"), LinearSVM()), StratifiedKFold(4)
    X, random = table.drop(columns="group"), np.random.default_rng(0)
    assert cross_val_score(pipeline, X, table.group, cv=folds, scoring="roc_auc").mean() > 0.85
    null = [
        cross_val_score(pipeline, X, random.permutation(table.group), cv=folds, scoring="roc_auc") for _ in range(8)
    ]
    assert np.mean(null) == pytest.approx(0.5, abs=0.1)


def test_the_svms_direction_is_that_of_libsvm():
    random = np.random.default_rng(0)
    y = np.arange(90) % 3 == 0
    X = random.normal(size=(90, 5)) + y[:, None] * [1, 0.5, 0, 0, -1]
    ours = LinearSVM(scale=False).fit(X, y)
    theirs = SVC(kernel="linear", C=ours.C_, class_weight="balanced", tol=1e-6).fit(X, y)
    np.testing.assert_allclose(*(one.coef_ / np.linalg.norm(one.coef_) for one in (ours, theirs)), atol=0.01)


@parametrize_with_checks([LinearSVM()])
def test_the_svm_follows_scikit_learns_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name", [name for name in api.__all__ if not name.startswith("Table") and "Result" not in name]
)
def test_each_public_function_has_an_example_that_runs(name, request, tmp_path, monkeypatch):
    public = getattr(api, name)
    monkeypatch.chdir(tmp_path)
    if name.startswith("measure"):
        (tmp_path / "study").symlink_to(request.getfixturevalue("processed_study") / "bids")
    assert all(re.search(rf"\b{parameter}\b", public.__doc__) for parameter in inspect.signature(public).parameters)
    example = doctest.DocTestParser().get_doctest(
        public.__doc__, {n: getattr(api, n) for n in api.__all__}, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_each_public_name_is_listed_and_norms_load_no_more_than_they_need():
    script = (
        "import sys; from bids_app import api; api.fit_table; assert not {'numba', 'sklearn'} & set(sys.modules); "
        "assert all(getattr(api, name).__name__ == name for name in dir(api)) and 'measure_t1w' in dir(api)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
