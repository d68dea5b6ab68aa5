"""Pruning Optuna trials."""

from typing import Any, Self

import pandas as pd

from .policies import StoppingPolicy


class OptunaPruning(StoppingPolicy):
    """Report each round's tracked score to a trial, and raise `TrialPruned` when it says so.

    It never ends a fit otherwise, so put it after a policy that does, and that names the metric:
    `Patience() | OptunaPruning(trial)`. The trial stays in this process on every backend.

    Parameters
    ----------
    trial : optuna.Trial
        The trial that the objective was given.

    Examples
    --------
    >>> import optuna
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import OptunaPruning, Patience, XGBGPUClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> def objective(trial):
    ...     policy = Patience(3) | OptunaPruning(trial)
    ...     depth = trial.suggest_int("max_depth", 2, 6)
    ...     return XGBGPUClassifier(max_depth=depth, early_stopping=policy).fit(X, y).best_score_
    >>> study = optuna.create_study(direction="maximize")
    >>> study.optimize(objective, n_trials=2)
    >>> study.best_value > 0.8
    True
    """

    _trial: Any = None  # a pickle leaves it behind

    def __init__(self, trial: Any) -> None:
        if not hasattr(trial, "should_prune"):
            raise TypeError(f"OptunaPruning takes an Optuna trial, not {trial!r}.")
        self._trial = trial

    def should_stop(self, history: pd.DataFrame) -> bool:
        return False

    def _on_driver(self, round_index: int, score: float) -> None:
        import optuna

        if self._trial is None:
            raise RuntimeError(
                "OptunaPruning was copied to another process, without its trial. Fit in the "
                "process that runs the objective."
            )
        self._trial.report(score, round_index)
        if self._trial.should_prune():
            raise optuna.TrialPruned(f"Pruned at round {round_index}.")

    def __deepcopy__(self, memo: dict) -> Self:
        """A clone must report to the study itself, and not to a copy."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __repr__(self) -> str:
        return "OptunaPruning(trial)"
