"""When to stop boosting, and which round to keep."""

import difflib
import operator
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .metrics import LOWER_IS_BETTER, METRICS, Metric

# With `follow_loss`, a fall in log loss smaller than this share is no progress.
_LOSS_PROGRESS = 0.01
# Of the history. They would overwrite a custom metric of the same name.
_OTHER_COLUMNS = (
    *("round", "seconds", "plain_log_loss", "classes_found", "prior_correction"),
    *("peak_memory", "peak_gpu_memory", "gpu_busy"),
)


class StoppingPolicy(ABC):
    """Decides from the history alone, so that one policy can serve any number of fits.

    A subclass defines `should_stop`. `first | second` stops as soon as either would, and keeps
    the best round of the first that looks at validation scores.

    Attributes
    ----------
    metric : str or callable
        The score that picks the best round and `prior_correction="auto"`: "macro_recall",
        "macro_f1", "tail_recall", "head_recall", "accuracy", "log_loss", or a function of
        `ClassCounts`, which is recorded in the history under its name.
    greater_is_better : bool or None
        Required with a function. A direction is never guessed from a name.
    needs_validation : bool
        Whether to hold rows out when `fit` is given no validation data.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import StoppingPolicy, XGBGPUClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> class ThreeRounds(StoppingPolicy):
    ...     def should_stop(self, history):
    ...         return len(history) == 3
    >>> len(XGBGPUClassifier(early_stopping=ThreeRounds()).fit(X, y).history_)
    3
    """

    metric: str | Metric = "macro_recall"
    greater_is_better: bool | None = None
    needs_validation: bool = True

    @abstractmethod
    def should_stop(self, history: pd.DataFrame) -> bool:
        """Decide, after every round, whether to stop.

        Parameters
        ----------
        history : DataFrame
            The rows of `history_` so far, one a round.

        Returns
        -------
        bool
            Whether this round is the last.
        """

    def best_round(self, history: pd.DataFrame) -> int:
        """Choose the round to keep: by default, the first with the best score.

        Parameters
        ----------
        history : DataFrame
            The rows of `history_` so far, one a round.

        Returns
        -------
        int
            The round's position in `history`.
        """
        return int(np.argmax(_scores(self, history)))

    def _on_driver(self, round_index: int, score: float) -> None:  # noqa: B027
        """Called in the user's process, when it hears of a round."""

    def __or__(self, other: "StoppingPolicy") -> "StoppingPolicy":
        if not isinstance(other, StoppingPolicy):
            return NotImplemented
        return _Either(self, other) if self.needs_validation else _Either(other, self)


@dataclass(frozen=True)
class Tracked:
    """A policy's metric, checked. `sign` times the score is always to be maximised."""

    name: str
    function: Metric
    sign: float

    @classmethod
    def of(cls, policy: StoppingPolicy | None) -> "Tracked":
        if policy is None:
            return cls("macro_recall", METRICS["macro_recall"], 1.0)
        # Read without binding, so that a subclass can say `metric = my_function`.
        metric = vars(policy).get("metric", type(policy).metric)
        if callable(metric):
            if policy.greater_is_better is None:
                raise ArgumentError("A custom metric needs greater_is_better=True or False.")
            name = getattr(metric, "__name__", "<anonymous>")
            if name.startswith("<") or name in (*METRICS, *_OTHER_COLUMNS):
                name = "custom_metric"
            return cls(name, metric, 1.0 if policy.greater_is_better else -1.0)
        if metric not in METRICS:
            similar = difflib.get_close_matches(str(metric), METRICS, n=1)
            hint = f" Did you mean {similar[0]!r}?" if similar else ""
            raise ArgumentError(f"`metric` must be one of {list(METRICS)}, not {metric!r}.{hint}")
        rises = metric not in LOWER_IS_BETTER
        if policy.greater_is_better not in (None, rises):
            raise ArgumentError(f"greater_is_better is {rises} for {metric!r}. Leave it out.")
        return cls(metric, METRICS[metric], 1.0 if rises else -1.0)


def _scores(policy: StoppingPolicy, history: pd.DataFrame) -> np.ndarray:
    tracked = Tracked.of(policy)
    scores = tracked.sign * history[tracked.name].to_numpy()
    return np.where(np.isnan(scores), -np.inf, scores)


@dataclass
class Patience(StoppingPolicy):
    """Stop after `rounds` rounds without a better validation score.

    While at most half of the classes have had a hit and the log loss is still falling, the model
    is warming up. Its recall is flat then, so it is not stopped.

    Parameters
    ----------
    rounds : int, default=20
        How many rounds to wait for a better score.
    metric : str or callable, default="macro_recall"
        The score to track. `StoppingPolicy` lists the choices.
    min_delta : float, default=0.0
        A smaller improvement does not reset the count.
    greater_is_better : bool, optional
        Required when `metric` is a function.
    follow_loss : bool, default=False
        Also go on while the log loss has fallen by 1% within `rounds` rounds, and let it break
        ties for the best round. This rides out the noise of recall on small classes.
        `early_stopping="auto"` sets it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import Patience, XGBGPUClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = XGBGPUClassifier(early_stopping=Patience(5)).fit(X, y)
    >>> len(model.history_) - 1 - model.best_iteration_
    5
    """

    rounds: int = 20
    metric: str | Metric = "macro_recall"
    min_delta: float = 0.0
    _: KW_ONLY
    greater_is_better: bool | None = None
    follow_loss: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.rounds, Integral) or self.rounds < 1:
            raise ArgumentError(
                f"rounds must be a whole number of at least 1, not {self.rounds!r}."
            )
        if not isinstance(self.min_delta, Real) or not self.min_delta >= 0:
            raise ArgumentError(f"min_delta must be zero or more, not {self.min_delta!r}.")
        Tracked.of(self)

    def should_stop(self, history: pd.DataFrame) -> bool:
        to_beat, last_improved = -np.inf, 0
        for position, score in enumerate(_scores(self, history).tolist()):
            if score > to_beat + self.min_delta:
                to_beat, last_improved = score, position
        if len(history) - 1 - last_improved < self.rounds:
            return False
        if not self.follow_loss and history["classes_found"].iloc[-1] > 0.5:
            return True
        loss = history["plain_log_loss"].to_numpy()
        earlier, lately = loss[: -self.rounds].min(), loss[-self.rounds :].min()
        # The floor ends fits on separable data, whose loss shrinks for ever.
        return not earlier - lately > max(_LOSS_PROGRESS * earlier, 1e-4)

    def best_round(self, history: pd.DataFrame) -> int:
        if not self.follow_loss:
            return super().best_round(history)
        return int(np.lexsort((history["plain_log_loss"], -_scores(self, history)))[0])


def default_patience(metric: str = "macro_recall") -> Patience:
    """Give the policy of `early_stopping=True`. Smaller gains are within the noise of a seed."""
    return Patience(12, metric, min_delta=0.002, follow_loss=True)


class PatienceUntilOverfit(Patience):
    """Also stops where XGBoost would. With few classes, recall gains little once the loss rises."""

    def should_stop(self, history: pd.DataFrame) -> bool:
        n_since = len(history) - 1 - history["plain_log_loss"].to_numpy().argmin()
        return bool(n_since >= self.rounds) or super().should_stop(history)


@dataclass
class TimeBudget(StoppingPolicy):
    """Stop when one more round would take the fit past `seconds`, loading included.

    It keeps the best round if there is validation data and the last one otherwise. To stop on a
    plateau too, use `Patience() | TimeBudget(60)`.

    Parameters
    ----------
    seconds : float
        The budget, from the start of `fit`. The first round always runs.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import Patience, TimeBudget, XGBGPUClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = XGBGPUClassifier(early_stopping=Patience() | TimeBudget(1e-6)).fit(X, y)
    >>> len(model.history_)
    1
    """

    seconds: float
    needs_validation = False

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, Real) or not 0 < float(self.seconds) < np.inf:
            raise ArgumentError(f"`seconds` must be finite and above zero, not {self.seconds!r}.")

    def should_stop(self, history: pd.DataFrame) -> bool:
        elapsed = history["seconds"].to_numpy()
        last_round = elapsed[-1] - elapsed[-2] if len(elapsed) > 1 else 0.0
        return bool(elapsed[-1] + last_round >= self.seconds)


class _Either(StoppingPolicy):
    def __init__(self, first: StoppingPolicy, second: StoppingPolicy) -> None:
        lead, other = Tracked.of(first), Tracked.of(second)
        if other.name not in METRICS and other.function is not lead.function:
            raise ArgumentError("Only the first of two policies can have a custom metric.")
        self.first, self.second = first, second
        self.metric = lead.name if lead.name in METRICS else lead.function
        self.greater_is_better = first.greater_is_better
        self.needs_validation = first.needs_validation

    def should_stop(self, history: pd.DataFrame) -> bool:
        return self.first.should_stop(history) or self.second.should_stop(history)

    def best_round(self, history: pd.DataFrame) -> int:
        return self.first.best_round(history)

    def _on_driver(self, round_index: int, score: float) -> None:
        for policy in (self.first, self.second):
            policy._on_driver(round_index, score)

    def __reduce__(self) -> tuple[Any, ...]:
        """As `a | b`, which names no private class. `|` swaps two that need no validation."""
        state = dict(vars(self))
        pair = state.pop("first"), state.pop("second")
        return operator.or_, pair if self.first.needs_validation else pair[::-1], state

    def __repr__(self) -> str:
        return f"{self.first!r} | {self.second!r}"
