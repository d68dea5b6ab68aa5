"""Pictures of how a model does on labelled rows."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import pandas as pd

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .._estimator import XGBGPUClassifier
from .._estimator.comparison import fitted
from .._predict.evaluation import Evaluation, evaluate
from .._utils.text import format_rows, format_share, shortened
from .display import BLUE, GREEN, GREY, ORANGE, Display, bars, grid_and_legend

_LABEL_WIDTH = 30


class RowsDisplay(Display):
    @classmethod
    def from_estimator(
        cls,
        estimator: XGBGPUClassifier,
        X: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Score the model on `X` and `y`, and draw that. Nothing is trained again.

        Parameters
        ----------
        estimator : XGBGPUClassifier
            A fitted model.
        X : table
            Rows to score, of any kind that `XGBGPUClassifier.score` takes. Without them,
            `RecallBySizeDisplay` draws the fit's validation rows.
        y : array of shape (n_rows,) or str
            The true labels, or the name of their column in `X`.
        sample_weight : array of shape (n_rows,) or str, optional
            The rows' weights, or the name of their column in `X`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new pyplot figure.
        options : keywords
            `n_pairs`, for `ConfusedPairsDisplay`.

        Returns
        -------
        self
            The display, with matplotlib's `ax_` and `figure_`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_xgbgpu import ConfusedPairsDisplay, XGBGPUClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = XGBGPUClassifier(n_estimators=10).fit(X[::2], y[::2])
        >>> ConfusedPairsDisplay.from_estimator(model, X[1::2], y[1::2]).pairs.columns.tolist()
        ['true', 'predicted', 'rows', 'share']
        """
        if X is None and y is None and issubclass(cls, RecallBySizeDisplay):
            return cls(fitted(estimator).class_report_).plot(ax)
        found = evaluate(fitted(estimator)._predictor(), X, y, sample_weight)
        return cls._of(estimator, found, **options).plot(ax)

    @classmethod
    @abstractmethod
    def _of(cls, estimator: XGBGPUClassifier, found: Evaluation) -> Self: ...


class RecallBySizeDisplay(RowsDisplay):
    """Each class's recall against its training rows, and the mean of classes of like size.

    Parameters
    ----------
    classes : DataFrame
        One row a class, with `training_rows` and `recall`, as in a model's `class_report_`.
    """

    def __init__(self, classes: pd.DataFrame) -> None:
        if "recall" not in classes:
            raise ArgumentError(
                "The fit had no validation rows, so it has no recall. Pass X and y."
            )
        self.classes = classes

    @classmethod
    def _of(cls, estimator: XGBGPUClassifier, found: Evaluation) -> Self:
        return cls(found.by_class())

    def _draw(self, ax: Any) -> None:
        scored = self.classes.query("training_rows > 0").dropna(subset="recall")
        size, recall = scored["training_rows"], scored["recall"]
        area, alpha = (14, 0.35) if len(scored) > 100 else (30, 0.7)
        name = f"One of {len(scored):,} classes"
        ax.scatter(size, recall, area, color=BLUE, alpha=alpha, linewidths=0, label=name)
        bands = scored.groupby(np.floor(np.log2(size)))[["training_rows", "recall"]].mean()
        name = "Mean of classes of like size"
        ax.plot(*bands.to_numpy().T, "o-", color=ORANGE, markersize=4, label=name)
        ax.set(xscale="log", xlabel="Training rows of the class", ylabel="Recall")
        ax.set(xlim=(size.min() / 2, size.max() * 2), ylim=(-0.04, 1.04))
        ax.locator_params(axis="x", subs=(1,) if size.max() > 300 * size.min() else (1, 2, 5))
        ax.xaxis.set_major_formatter(lambda rows, _: f"{rows:,.0f}" if rows >= 1 else "")
        ax.tick_params(which="minor", labelbottom=False)
        grid_and_legend(ax)


class ConfusedPairsDisplay(RowsDisplay):
    """The commonest mistakes. Unlike a confusion matrix, this reads the same at any class count.

    Parameters
    ----------
    pairs : DataFrame
        `true`, `predicted`, `rows`, and `share` of the true class's rows, from the most rows down.
    n_pairs : int, default=15
        How many to draw.
    """

    def __init__(self, pairs: pd.DataFrame, *, n_pairs: int = 15) -> None:
        if not isinstance(n_pairs, int | np.integer) or n_pairs < 1:
            raise ArgumentError(f"n_pairs must be a whole number from 1 up, not {n_pairs!r}.")
        self.pairs, self.n_pairs = pairs, int(n_pairs)

    @classmethod
    def _of(cls, estimator: XGBGPUClassifier, found: Evaluation, **options: Any) -> Self:
        return cls(found.mistakes(), **options)

    def _inches(self) -> tuple[float, float]:
        return 9.0, 1.2 + 0.26 * min(self.n_pairs, len(self.pairs))

    def _draw(self, ax: Any) -> None:
        top = self.pairs.head(self.n_pairs)
        names = list(map(_pair_name, top["true"], top["predicted"]))
        notes = [
            f"{format_rows(pair.rows)} ({format_share(pair.share)})" for pair in top.itertuples()
        ]
        bars(ax, names, top["rows"], notes)
        ax.set(xlabel="Rows (share of the true class)", ylabel="True → predicted")
        ax.locator_params(axis="x", integer=True, nbins=6)
        if top.empty:
            ax.set_axis_off()
            ax.text(0.5, 0.5, "No row was mistaken.", ha="center", transform=ax.transAxes)


def _pair_name(*labels: object) -> str:
    names = [shortened(label, _LABEL_WIDTH) for label in labels]
    # Two labels in a right-to-left script would otherwise trade places around the arrow.
    return "  →  ".join(name if name.isascii() else f"\u200e{name}\u200e" for name in names)


class PriorCorrectionDisplay(RowsDisplay):
    """The trade between accuracy and macro recall, as `prior_correction` goes from 0 to 1.75.

    Parameters
    ----------
    scores : DataFrame
        `accuracy` and `macro_recall`, indexed by the correction.
    prior_correction : float
        The model's own, which is marked.
    """

    def __init__(self, scores: pd.DataFrame, *, prior_correction: float) -> None:
        self.scores, self.prior_correction = scores, prior_correction

    @classmethod
    def _of(cls, estimator: XGBGPUClassifier, found: Evaluation) -> Self:
        return cls(found.by_correction(), prior_correction=estimator.prior_correction_)

    def _draw(self, ax: Any) -> None:
        own = self.prior_correction
        for column, colour in (("accuracy", ORANGE), ("macro_recall", BLUE)):
            scores = self.scores[column]
            name = f"{column.replace('_', ' ').capitalize()} {scores.loc[own]:.3f}"
            ax.plot(scores, "o-", color=colour, markersize=4, label=name)
        ax.axvline(own, color=GREY, linestyle="--", linewidth=1, label=f"This model: {own:g}")
        ax.set(xlabel="Prior correction", ylabel="Score")
        ax.locator_params(axis="x", steps=[1, 2.5, 5, 10])
        grid_and_legend(ax)


class CoverageDisplay(RowsDisplay):
    """How well the surest rows are predicted, against their share of all rows.

    Parameters
    ----------
    curve : DataFrame
        As `XGBGPUClassifier.coverage_curve` returns it.
    """

    def __init__(self, curve: pd.DataFrame) -> None:
        self.curve = curve

    @classmethod
    def _of(cls, estimator: XGBGPUClassifier, found: Evaluation) -> Self:
        return cls(found.coverage)

    def _draw(self, ax: Any) -> None:
        curve = self.curve
        for column, colour in (("accuracy", ORANGE), ("macro_recall", BLUE)):
            name = column.replace("_", " ").capitalize()
            ax.plot(curve["coverage"], curve[column], color=colour, label=name)
        ax.plot(curve["coverage"], curve["threshold"], "--", color=GREEN, label="Threshold")
        ax.set(xlabel="Share of the rows that pass the threshold", ylabel="Of those rows")
        ax.set(xlim=(0, 1), ylim=(0, 1.02))
        ax.xaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
        grid_and_legend(ax)
