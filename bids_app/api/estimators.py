"""The norms and the support vector machine as scikit-learn estimators, for pipelines and searches of one's own."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bids_app.api.norms import TableNorms, fit_table
from bids_app.api.tables import SOURCE
from bids_app.choices import ModelName
from bids_app.classification.classifier import fit_classifiers
from bids_app.classification.features import Channel, FeatureSet, People, Preprocessing
from bids_app.classification.folds import MIN_TRAINING_CLASS
from bids_app.classification.validation import Problem
from bids_app.cohort.people.table import ID_COLUMNS, SESSION_COLUMNS
from bids_app.errors import UsageError
from bids_app.io.sheets import column_key

LABEL_COLUMN = "diagnosis"


class NormativeModel(TransformerMixin, BaseEstimator):
    """Turn measures into z-scores among healthy people of the same age, sex, site and head size.

    Each row of `X` is one person. `X` is a DataFrame of measures and covariates, and the result has the measures alone.
    In a `Pipeline`, the norms are fitted to the controls of each training fold, so nothing leaks from its test fold.

    Parameters
    ----------
    control : optional
        The value of `y` that marks a healthy person. By default it is found by its name, such as "CN".
        Without `y`, the diagnoses come from `X`, and with none there everyone is healthy.
    covariates, model, units, measure_columns
        As in `fit_table`.

    Attributes
    ----------
    norms_ : TableNorms
        The fitted norms, with the scores of the training rows.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> random = np.random.default_rng(0)
    >>> table = pd.DataFrame({"participant_id": range(60), "diagnosis": ["CN", "CN", "AD"] * 20})
    >>> table["age"], table["icv"] = random.uniform(60, 80, 60), random.normal(1500, 100, 60)
    >>> table["hippocampus"] = random.normal(7, 0.4, 60) - 2 * (table.diagnosis == "AD")
    >>> from sklearn.model_selection import cross_val_score
    >>> from sklearn.pipeline import make_pipeline
    >>> pipeline = make_pipeline(NormativeModel(control="CN"), LinearSVM())
    >>> areas = cross_val_score(pipeline, table[["age", "icv", "hippocampus"]], table.diagnosis, scoring="roc_auc")
    >>> bool(areas.mean() > 0.9)
    True
    """

    def __init__(
        self,
        control: Any = None,
        covariates: Sequence[str] = (),
        model: ModelName = "auto",
        units: Mapping[str, str] | None = None,
        measure_columns: str | Sequence[str] = (),
    ) -> None:
        self.control = control
        self.covariates = covariates
        self.model = model
        self.units = units
        self.measure_columns = measure_columns

    def fit(self, X: pd.DataFrame, y: ArrayLike | None = None) -> Self:
        """Fit the norms to the healthy rows of `X`, given each row's diagnosis `y`, and return the estimator."""
        table, column = _numbered(X), None
        if y is not None:
            table, column = table.assign(**{LABEL_COLUMN: np.asarray(y)}), LABEL_COLUMN
        validate_data(self, X, skip_check_array=True)
        self.norms_ = fit_table(
            table,
            group_column=column,
            control=self.control,
            covariates=self.covariates,
            model=self.model,
            units=self.units,
            measure_columns=self.measure_columns,
        )
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Return the z-scores (rows, measures) of new people, with NaN for a value that cannot be scored."""
        check_is_fitted(self)
        validate_data(self, X, skip_check_array=True, reset=False)
        return self._z(self.norms_.score(_numbered(X)), len(X))

    def fit_transform(self, X: pd.DataFrame, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return the z-scores of `X`. Unlike in `transform`, each control's come from a fit without them."""
        return self._z(self.fit(X, y).norms_, len(X))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the measures, in the order of the z-scores."""
        check_is_fitted(self)
        return np.array(self.norms_.norms.table.names, object)

    def _z(self, scored: TableNorms, rows: int) -> np.ndarray:
        return scored.zscores.reindex(index=_ids(rows), columns=self.get_feature_names_out()).to_numpy()


class LinearSVM(ClassifierMixin, BaseEstimator):
    """The command's classifier for two classes: a linear support vector machine with balanced class weights.

    A missing value counts as the training mean. C is chosen by an inner cross-validation, whose scores also calibrate
    the probabilities, so the estimator needs no search around it.

    Parameters
    ----------
    scale : bool, default True
        Whether each feature is divided by its standard deviation in the training rows.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels. The second is the positive class.
    coef_ : ndarray of shape (1, features)
    intercept_ : ndarray of shape (1,)
        The log odds of the positive class, at equal priors, are ``X @ coef_.T + intercept_``.
    C_ : float
        The chosen cost.

    Examples
    --------
    >>> machine = LinearSVM().fit([[0.0], [1], [2], [7], [8], [9]], ["CN", "CN", "CN", "AD", "AD", "AD"])
    >>> machine.predict([[1.5], [8.5]]).tolist()
    ['CN', 'AD']
    """

    def __init__(self, scale: bool = True) -> None:
        self.scale = scale

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to features (rows, features) and labels (rows,), and return the estimator."""
        values, labels = validate_data(self, X, y, **_FEATURES, ensure_min_samples=2)
        check_classification_targets(labels)
        self.classes_, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if len(counts) != 2 or counts.min() < MIN_TRAINING_CLASS:
            raise ValueError(
                f"Only binary classification is supported, with {MIN_TRAINING_CLASS} or more rows of each class."
            )
        nothing, preprocessing = np.full(len(codes), ""), Preprocessing(correct_sites=False, scale=self.scale)
        people = People(np.full(len(codes), np.nan), nothing, nothing, nothing, is_control=nothing != "")
        features = FeatureSet(SOURCE, SOURCE, preprocessing, {"table": Channel([values])}, values.shape[1])
        fitted = fit_classifiers(features, [Problem(features, people, 2 * codes - 1).training()])[0]["table"]
        part = fitted.parts["table"]
        self.C_, self.means_, self.coef_ = fitted.cost, part.means, fitted.slope * (part.weights * part.scales)[None]
        self.intercept_ = fitted.log_odds(np.array([fitted.intercept])) - self.coef_ @ part.means
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the log odds (rows,) of the positive class, at equal priors."""
        check_is_fitted(self)
        values = validate_data(self, X, **_FEATURES, reset=False)
        return np.where(np.isnan(values), self.means_, values) @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability (rows, 2) of each of `classes_`, at equal priors."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the more probable label of each row."""
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.classifier_tags.multi_class = True, False
        return tags


_FEATURES = {"dtype": np.float64, "order": "C", "ensure_all_finite": "allow-nan", "force_writeable": True}


def _ids(rows: int) -> list[str]:
    return [f"sub-{row:09}" for row in range(rows)]


def _numbered(X: pd.DataFrame) -> pd.DataFrame:
    """Replace any ids by the numbers of the rows, which then keep their order."""
    if not isinstance(X, pd.DataFrame):
        raise UsageError(f"X must be a DataFrame, whose names tell measures from covariates, not {type(X).__name__}.")
    ids = set(map(column_key, (*ID_COLUMNS, *SESSION_COLUMNS)))
    kept = X[[column for column in X.columns if column_key(str(column)) not in ids]]
    return kept.reset_index(drop=True).assign(participant_id=_ids(len(X)))
