"""Pictures of a fit itself. They read no rows."""

from abc import abstractmethod
from typing import Any, Self

import pandas as pd

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .._estimator import XGBGPUClassifier
from .._estimator.comparison import fitted
from .._planning.memory import MemoryPlan
from .._planning.sizes import format_size
from .display import BLUE, GREEN, GREY, ORANGE, Display, bars, grid_and_legend

_CURVES = {
    "head_recall": ("Head", GREEN, 1.3),
    "macro_recall": ("Macro", BLUE, 2.2),
    "tail_recall": ("Tail", ORANGE, 1.3),
}


class FitDisplay(Display):
    @classmethod
    def from_estimator(cls, estimator: XGBGPUClassifier, *, ax: Any = None) -> Self:
        """Draw what a model remembers of its fit.

        Parameters
        ----------
        estimator : XGBGPUClassifier
            A fitted model.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new pyplot figure.

        Returns
        -------
        self
            The display, with matplotlib's `ax_` and `figure_`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_xgbgpu import TrainingCurveDisplay, XGBGPUClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = XGBGPUClassifier(n_estimators=10, early_stopping=True).fit(X, y)
        >>> TrainingCurveDisplay.from_estimator(model).ax_.get_ylabel()
        'Validation recall'
        """
        return cls._of(fitted(estimator)).plot(ax)

    @classmethod
    @abstractmethod
    def _of(cls, estimator: XGBGPUClassifier) -> Self: ...


class TrainingCurveDisplay(FitDisplay):
    """The learning curve: validation recall by round, and the round that the model was cut at.

    Parameters
    ----------
    history : DataFrame
        A model's `history_`.
    best_iteration : int
        The round to mark as kept.
    """

    def __init__(self, history: pd.DataFrame, *, best_iteration: int) -> None:
        if "macro_recall" not in history:
            raise ArgumentError(
                "The fit had no validation rows, so it has no curve. Fit with X_val, or with "
                "early_stopping=True."
            )
        self.history, self.best_iteration = history, best_iteration

    @classmethod
    def _of(cls, estimator: XGBGPUClassifier) -> Self:
        return cls(estimator.history_, best_iteration=estimator.best_iteration_)

    def _draw(self, ax: Any) -> None:
        scores, best = self.history.set_index("round"), self.best_iteration
        for column, (name, colour, width) in _CURVES.items():
            kept = scores.loc[best, column]
            ax.plot(scores[column], color=colour, linewidth=width, label=f"{name} {kept:.3f}")
            ax.plot(best, kept, "o", color=colour, markersize=5)
        ax.axvline(best, color=GREY, linestyle="--", linewidth=1, label=f"Kept: round {best}")
        ax.set(xlabel="Round", ylabel="Validation recall")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        grid_and_legend(ax)


class MemoryPlanDisplay(FitDisplay):
    """One worker's buffers, their sum, and the memory that it was held against.

    Parameters
    ----------
    plan : MemoryPlan
        From `plan_memory`, or a model's `memory_plan_`.
    """

    def __init__(self, plan: MemoryPlan) -> None:
        self.plan = plan

    @classmethod
    def _of(cls, estimator: XGBGPUClassifier) -> Self:
        return cls(estimator.memory_plan_)

    def _inches(self) -> tuple[float, float]:
        return 7.0, 1.6 + 0.28 * len(self.plan.buffers)

    def _draw(self, ax: Any) -> None:
        plan, free = self.plan, self.plan.memory_per_worker
        sizes = {"Total": plan.bytes_per_worker}
        sizes |= sorted(plan.buffers.items(), key=lambda item: -item[1])
        unit, scale = ("GiB", 2**30) if plan.bytes_per_worker >= 2**30 else ("MiB", 2**20)
        colours = [ORANGE if plan.fits is False else GREY] + [BLUE] * len(plan.buffers)
        lengths = [size / scale for size in sizes.values()]
        bars(ax, list(sizes), lengths, list(map(format_size, sizes.values())), colours)
        memory = "GPU memory" if plan.device == "cuda" else "RAM"
        ax.set_xlabel(f"{unit} of {memory} on each of {plan.n_workers} worker(s), {plan.strategy}")
        if free is None:
            return
        verdict = f"{'Fits' if plan.fits else 'Does not fit'} in {format_size(free)}"
        # A limit far to the right would squeeze the bars into nothing.
        where = [free / scale] if free <= 3 * plan.bytes_per_worker else []
        ax.vlines(where, *ax.get_ylim(), "black", "--", linewidth=1)
        ax.set_title(verdict, loc="left", fontsize="medium")
