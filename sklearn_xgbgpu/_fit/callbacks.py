"""scikit-learn's callbacks. They run on the driver, and each round is a subtask of the fit."""

from collections.abc import Callable
from typing import Any

from sklearn import get_config
from sklearn.callback import ProgressBar


class Callbacks:
    def __init__(self, estimator: Any, X: Any, y: Any, metadata: dict[str, Any]) -> None:
        # scikit-learn has no getter. tests/backends/test_internals.py names this if it goes.
        callbacks = getattr(estimator, "_skl_callbacks", ())
        self._estimator = estimator
        self._data = {"estimator": estimator, "X": X, "y": y}
        self._at_end = self._data | {"metadata": _requested(callbacks, metadata)}
        self._fit: Any = None
        self._rounds_left = 0
        # Others may score the model or stop the fit, so the workers send it every round.
        self.need_models = not all(isinstance(callback, ProgressBar) for callback in callbacks)

    def begin_fit(self, n_rounds: int) -> None:
        """Once, even if the fit restarts."""
        if self._fit is None:
            # Documented for estimators to call, despite its name.
            self._fit = self._estimator._init_callback_context(max_subtasks=n_rounds)
            self._fit.call_on_fit_task_begin(**self._data)
            self._rounds_left = n_rounds

    def after_round(self, fitted: Callable[[], dict[str, Any]] | None) -> bool:
        """Whether a callback asks to stop. `fitted` gives the attributes of the model so far."""
        if not self._rounds_left:  # a restart repeats some rounds
            return False
        self._rounds_left -= 1
        task = self._fit.subcontext(task_name="round").call_on_fit_task_begin(**self._data)
        return bool(task.call_on_fit_task_end(**self._at_end, reconstruction_attributes=fitted))

    def end_fit(self) -> None:
        self._fit.call_on_fit_task_end(**self._at_end, reconstruction_attributes={})


def _requested(callbacks: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    """From scikit-learn 1.10 on, callbacks ask for validation data through metadata routing."""
    given = {name: value for name, value in metadata.items() if value is not None}
    wanted = {"sample_weight"} if callbacks else set()
    if hasattr(callbacks, "get_metadata_routing") and get_config()["enable_metadata_routing"]:
        wanted = callbacks.get_metadata_routing().consumes("on_fit_task_end", given)
    return {name: value for name, value in given.items() if name in wanted}
