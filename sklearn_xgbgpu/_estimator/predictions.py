"""The estimator's methods that take rows to a fitted model."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import pandas as pd
import xgboost
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .._fit.settings import threads_for
from .._predict import lazy
from .._predict.answerer import Answerer
from .._predict.decision import Decision, Rules
from .._predict.destinations import target_for
from .._predict.evaluation import accuracy, evaluate
from .._predict.explanations import contributions, explain, token_weights
from .._predict.predictor import Predictor
from .._predict.writing import write_answers
from .._utils.progress import Reporter


class PredictionMixin(ClassifierMixin):
    def predict(self, X: Any) -> Any:
        """Predict each row's most probable label.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels from `classes_`. Dask, Ray, Spark and Modin inputs give their own kind.
        """
        return lazy.predict(X, self._predictor())

    def predict_proba(self, X: Any) -> Any:
        """Predict each row's probability of each class.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In float32, with the columns in the order of `classes_`. They include any prior
            correction: `predict_top_k` gives chances without it.
            Dask, Ray, Spark and Modin inputs give their own kind.
        """
        return lazy.predict(X, self._predictor(probabilities=True))

    def predict_top_k(
        self,
        X: Any,
        k: int = 3,
        *,
        keep: Sequence[str] | None = None,
        decision: Decision | None = None,
    ) -> Any:
        """Predict each row's `k` first labels, without ever holding rows x classes.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.
        k : int, default=3
            How many labels.
        keep : list of str, optional
            Columns of `X` to copy into the result, such as a key.
        decision : Decision, optional
            Allowed classes, costs, parents and a threshold.

        Returns
        -------
        DataFrame
            `prediction_1`, `probability_1`, `prediction_2` and so on. A prior correction and class
            weights rank the labels, and are taken out of the probabilities, which are real chances.
            Dask, Ray, Spark and Modin inputs give their own kind.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_xgbgpu import XGBGPUClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = XGBGPUClassifier(n_estimators=10, calibration="temperature").fit(X, y)
        >>> model.predict_top_k(X, k=2).columns.tolist()
        ['prediction_1', 'probability_1', 'prediction_2', 'probability_2']
        """
        return lazy.predict(X, self._answerer(k, keep, decision))

    def write_predictions(
        self,
        X: Any,
        destination: Any,
        *,
        k: int = 1,
        keep: Sequence[str] | None = None,
        decision: Decision | None = None,
        mode: str = "error",
        table: str | None = None,
        output_format: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> int:
        """Write the rows of `predict_top_k` to files or a table, in bounded memory.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.
        destination : path, URL, table or database
            A .parquet or .csv file, a folder (ending in /), a Delta or Iceberg table, or an ADBC
            or DuckDB connection or its URI. A table is written in one commit. Whatever is pending
            on an ADBC connection is committed just before the rows are written.
        k : int, default=1
            How many labels.
        keep : list of str, optional
            Columns of `X` to copy, such as a key.
        decision : Decision, optional
            Allowed classes, costs, parents and a threshold.
        mode : {"error", "append", "overwrite"}, default="error"
            What to do if the destination exists. A table keeps its format and its columns.
        table : str, optional
            The name of the table in a database, such as "finance.coded".
        output_format : {"parquet", "csv", "delta"}, optional
            That of a new folder. By default, Parquet.
        storage_options : dict, optional
            For the destination's fsspec file system or Iceberg catalog.

        Returns
        -------
        int
            The number of rows that were written.
        """
        answerer = self._answerer(k, keep, decision)
        target = target_for(destination, table, output_format, storage_options)
        with Reporter(verbose=False) as reporter:
            return write_answers(X, answerer, target, mode, reporter).n_rows

    def coverage_curve(
        self, X: Any, y: Any, sample_weight: Any = None, *, decision: Decision | None = None
    ) -> pd.DataFrame:
        """Score the rows whose `probability_1` reaches each threshold, where they lie.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.
        y : array of shape (n_rows,) or str
            The true labels, or the name of their column in `X`.
        sample_weight : array of shape (n_rows,) or str, optional
            The rows' weights, or the name of their column in `X`.
        decision : Decision, optional
            Its allowed classes and costs apply, and each threshold takes the place of its own.

        Returns
        -------
        DataFrame
            For each `threshold` from 0 in steps of 0.001, as long as any row passes: the share of
            the rows that do (`coverage`), and their `accuracy` and `macro_recall`. With
            parents, also the share that falls back to one (`parent_coverage`), and how often that
            is right (`parent_accuracy`).
        """
        return evaluate(self._predictor(), X, y, sample_weight, decision).coverage

    def drift_report(self, X: Any) -> pd.DataFrame:
        """Compare each column's values with those of the fit, where the rows lie.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.

        Returns
        -------
        DataFrame
            By column: the shares of the rows that are `unseen`, `missing` and `out_of_range`, the
            fit's `expected_unseen` and `expected_missing`, its `importance`, whether it has
            `drifted` enough for a `DriftWarning`, and an `example` of an unseen value.
        """
        return self._predictor().drift_report(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy, as every scikit-learn classifier does, where the rows lie.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.
        y : array of shape (n_rows,) or str
            The true labels, or the name of their column in `X`.
        sample_weight : array of shape (n_rows,) or str, optional
            The rows' weights, or the name of their column in `X`.

        Returns
        -------
        float
            The weighted share of rows that are predicted correctly.
        """
        return accuracy(self._predictor(), X, y, sample_weight)

    def explain(self, X: Any, k: int | None = 5) -> pd.DataFrame:
        """Give the largest reasons for each row's predicted class.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.
        k : int or None, default=5
            How many for each row. None gives all, which with the intercept of
            `predict_contributions` add up to the class's margin.

        Returns
        -------
        DataFrame
            Each reason's `row`, `column`, `value` and `contribution`, with a row's largest first.
            A text's reasons are its whole words, with their pieces' weights added in.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_xgbgpu import XGBGPUClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> XGBGPUClassifier(n_estimators=10).fit(X, y).explain(X[:3], k=1)["row"].tolist()
        [0, 1, 2]
        """
        if k is not None and not _is_count(k):
            raise ArgumentError(f"`k` must be None or a whole number from 1, not {k!r}.")
        return explain(self._predictor(), X, k)

    def predict_contributions(self, X: Any, labels: Sequence[Any] | None = None) -> pd.DataFrame:
        """Compute SHAP values, equal to XGBoost's `pred_contribs`, for the classes asked for.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.
        labels : list, optional
            The classes to explain for every row. By default, each row's predicted class.

        Returns
        -------
        DataFrame
            Indexed by row and class. It has a value for each input column and the intercept, and
            they add up to that class's margin.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_xgbgpu import XGBGPUClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = XGBGPUClassifier(n_estimators=10).fit(X, y)
        >>> model.predict_contributions(X[:5], labels=[0, 2]).shape
        (10, 5)
        """
        return contributions(self._predictor(), X, labels)

    def get_token_weights(self, label: Any) -> pd.DataFrame:
        """Get the tokens of the text columns that speak for a class or against it.

        Parameters
        ----------
        label : label
            One of `classes_`.

        Returns
        -------
        DataFrame
            Each token's `column`, `token` and `weight`, with the largest weight first. A whole
            word has a space on either side. It is empty if no column is read as text.
        """
        check_is_fitted(self)
        return token_weights(self._model, label)

    def to_dmatrix(self, X: Any) -> xgboost.DMatrix:
        """Encode rows for `get_booster()`.

        Parameters
        ----------
        X : table
            Any input that `fit` takes, with the columns that the model was trained on.

        Returns
        -------
        xgboost.DMatrix
            All of `X` in memory, with categories and dates turned into numbers. The margins of a
            linear start are its `base_margin`.
        """
        return self._predictor().to_dmatrix(X)

    def _predictor(self, probabilities: bool = False) -> Predictor:
        check_is_fitted(self)
        prefers_gpu = (self.device_ if self.device == "auto" else self.device) == "cuda"
        return Predictor(
            self._model, self.backend, prefers_gpu, threads_for(self.n_jobs), probabilities
        )

    def _answerer(
        self,
        k: int,
        keep: Sequence[str] | None = None,
        decision: Decision | None = None,
        n_reasons: int = 0,
    ) -> Answerer:
        predictor, n_classes = self._predictor(probabilities=True), len(self.classes_)
        if not _is_count(k) or k > n_classes:
            expected = f"a whole number from 1 to the model's {n_classes:,} classes"
            raise ArgumentError(f"`k` must be {expected}, not {k!r}.")
        if isinstance(keep, str):
            raise TypeError(f"`keep` must be a list of names, such as [{keep!r}].")
        return Answerer(
            **vars(predictor),
            k=int(k),
            keep=() if keep is None else tuple(dict.fromkeys(map(str, keep))),
            rules=Rules.of(decision, predictor.model.schema.classes),
            n_reasons=n_reasons,
        )


def _is_count(k: Any) -> bool:
    return isinstance(k, Integral) and not isinstance(k, bool) and int(k) >= 1
