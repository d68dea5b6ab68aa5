"""`compare_models`."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .._predict.comparison import Comparison, compare
from .classifier import XGBGPUClassifier


def compare_models(
    old: XGBGPUClassifier, new: XGBGPUClassifier, X: Any, y: Any, sample_weight: Any = None
) -> Comparison:
    """Score two models on the same rows, and say how sure each difference is.

    Parameters
    ----------
    old, new : XGBGPUClassifier
        Fitted models. Their columns and classes may differ. The new one's training rows decide
        which classes are the head and the tail.
    X : table
        Rows that neither has trained on, of any kind that `fit` takes.
    y : array of shape (n_rows,) or str
        The true labels, or the name of their column in `X`.
    sample_weight : array of shape (n_rows,) or str, optional
        The rows' weights, or the name of their column in `X`.

    Returns
    -------
    Comparison
        Its `scores` has a row for each metric, and its `classes` the recall of each class.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import XGBGPUClassifier, compare_models
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> old, new = (XGBGPUClassifier(n_estimators=n).fit(X[::2], y[::2]) for n in (1, 10))
    >>> compare_models(old, new, X[1::2], y[1::2]).scores.columns.tolist()
    ['old', 'new', 'difference', 'low', 'high']
    """
    if X is None or y is None:
        raise ArgumentError("Pass both X and y. y may be the name of a column of X.")
    before, after = (fitted(each)._predictor(probabilities=True) for each in (old, new))
    return compare(before, after, X, y, sample_weight)


def fitted(estimator: Any) -> XGBGPUClassifier:
    if not isinstance(estimator, XGBGPUClassifier):
        raise TypeError(
            f"Expected a fitted XGBGPUClassifier, not {type(estimator).__name__}. Pass a search's "
            "best_estimator_, or a pipeline's last step with rows that the others transformed."
        )
    check_is_fitted(estimator)
    return estimator
