"""The dual solver as a scikit-learn estimator, for use in pipelines and searches of one's own."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bids_app.cohort.classification.machine import UnconvergedError
from bids_app.cohort.classification.svm import TOLERANCE, balanced_bounds, solve


class GramSVC(ClassifierMixin, BaseEstimator):
    """``SVC(kernel="precomputed", class_weight="balanced")`` for two classes. An unconverged fit is an error."""

    def __init__(self, C: float = 1.0, tol: float = TOLERANCE) -> None:
        self.C = C
        self.tol = tol

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """`X` is the Gram matrix (people, people) of the training people."""
        gram, labels = validate_data(self, X, y, dtype=np.float64, order="C")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) != 2 or gram.shape[0] != gram.shape[1]:
            raise ValueError("GramSVC needs a square Gram matrix and exactly two classes.")
        bounds = balanced_bounds(2.0 * codes - 1, self.C * len(codes))
        self.dual_coef_ = bounds.copy()
        _, self.intercept_, converged = solve(gram, bounds, self.dual_coef_, self.tol)
        if not converged:
            raise UnconvergedError
        return self

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        """`X` holds the products (new people, training people). Above zero is `classes_[1]`."""
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.dual_coef_ + self.intercept_

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[(self.decision_function(X) > 0).astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = True
        tags.classifier_tags.multi_class = False
        return tags
