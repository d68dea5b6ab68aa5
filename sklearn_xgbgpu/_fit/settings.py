"""The estimator's arguments, checked before any data is touched."""

import copy
import math
import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.urls import with_public_urls

from .._backends.base import Backend, Request
from .._backends.choice import BACKENDS
from .._data.keys import BY_GROUP, BY_TIME
from .._planning import host, parameters
from .._planning.sizes import parse_size
from .._stopping.policies import (
    Patience,
    PatienceUntilOverfit,
    StoppingPolicy,
    Tracked,
    default_patience,
)

_Rule = tuple[Callable[[Any], bool], str]


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _whole(least: int) -> _Rule:
    return lambda v: _is_number(v, Integral) and v >= least, f"a whole number from {least} up"


def _one_of(*choices: str) -> _Rule:
    return lambda v: isinstance(v, str) and v in choices, ", ".join(map(repr, choices))


def _either(*rules: _Rule) -> _Rule:
    return lambda v: any(test(v) for test, _ in rules), " or ".join(text for _, text in rules)


def _instance(kind: Any, text: str) -> _Rule:
    return lambda v: isinstance(v, kind), text


def _is_weight(value: Any) -> bool:
    return _is_number(value) and 0 <= value < math.inf


def _is_names(value: Any) -> bool:
    is_sequence = hasattr(value, "__len__") and not isinstance(value, str | Mapping)
    return is_sequence and all(isinstance(v, str) or _is_number(v, Integral) for v in value)


_NONE: _Rule = lambda v: v is None, "None"
_AUTO = _one_of("auto")
_FLAG = _instance(bool | np.bool_, "True or False")
_NOT_NEGATIVE: _Rule = _is_weight, "a number from 0 up"
_SHARE: _Rule = lambda v: _is_number(v) and 0 < v <= 1, "a number above 0 and at most 1"
_CORRECTION: _Rule = lambda v: _is_number(v) and 0 <= v <= 3, "a number from 0 to 3"
_COLUMNS: _Rule = _is_names, "a list of column names or positions"
_XGBOOST_RULES: dict[str, _Rule] = {
    "learning_rate": (lambda v: _is_weight(v) and v > 0, "a number above 0"),
    "max_depth": _either(_whole(0), _AUTO),
    "max_leaves": _whole(0),
    "max_bin": _whole(2),
    **dict.fromkeys(("min_child_weight", "max_delta_step", "gamma", "reg_alpha"), _NOT_NEGATIVE),
    "reg_lambda": _either(_NOT_NEGATIVE, _AUTO),
    **dict.fromkeys(("subsample", "colsample_bytree", "colsample_bynode"), _either(_SHARE, _AUTO)),
    "tree_method": _one_of("hist", "approx"),
}
_RULES: dict[str, _Rule] = {
    "n_estimators": _either(_whole(1), _NONE),
    "xgb_params": _either(_instance(Mapping, "a dict"), _NONE),
    "strategy": _one_of("auto", "per_class", "shared"),
    "class_weight": _either(
        _one_of("balanced"),
        (
            lambda v: isinstance(v, Mapping) and all(map(_is_weight, v.values())),
            "a dict from label to a weight from 0 up",
        ),
        _NONE,
    ),
    "prior_correction": _either(_AUTO, _CORRECTION),
    "calibration": _either(_one_of("temperature"), _NONE),
    "early_stopping": _either(_AUTO, _FLAG, _instance(StoppingPolicy, "a StoppingPolicy")),
    "early_stopping_rounds": _either(_whole(1), _NONE),
    "validation_fraction": (lambda v: _is_number(v) and 0 < v < 1, "a number between 0 and 1"),
    **dict.fromkeys(
        (BY_TIME, BY_GROUP),
        _either((lambda v: _is_names([v]), "a column's name or position"), _NONE),
    ),
    "refit": _FLAG,
    **dict.fromkeys(("categorical_features", "text_features"), _either(_AUTO, _COLUMNS)),
    "backend": _either(_one_of("auto", *BACKENDS), _instance(Backend, "a backend object")),
    "device": _one_of("auto", "cpu", "cuda"),
    "n_workers": _either(_whole(1), _NONE),
    "n_jobs": _either(
        (lambda v: _is_number(v, Integral) and v != 0, "a count other than 0"), _NONE
    ),
    "checkpoint_dir": _either(_instance(str | os.PathLike, "a path or URL"), _NONE),
    "warm_start": _FLAG,
    "random_state": _either(_whole(0), _instance(np.random.RandomState, "a RandomState"), _NONE),
    "verbose": _either(_FLAG, _whole(0)),
}
# With fewer rows, `early_stopping="auto"` holds none out: the scores would be mostly noise.
FEWEST_ROWS_TO_HOLD_OUT = 5000
ROUNDS_WITH_STOPPING, ROUNDS_WITHOUT_STOPPING = 500, 100


def threads_for(n_jobs: int | None) -> int | None:
    """Return a count of threads, or None for all. As in joblib, -2 is all cores but one."""
    if n_jobs is None or n_jobs > 0:
        return n_jobs
    return None if n_jobs == -1 else max(1, host.usable_threads() + 1 + n_jobs)


class Settings:
    """The estimator's `arguments`, checked and parsed.

    Attributes
    ----------
    given : the boosting parameters that the user set
    stopping : None, "auto" or a policy
    split_by : the argument that names a column to hold rows out by, and that column
    text_features : None for "auto"
    """

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        _check(arguments, _RULES)
        named = {name: arguments[name] for name in parameters.NAMED}
        self.given = given = parameters.gather(named, arguments["xgb_params"] or {})
        _check(given, _XGBOOST_RULES)
        if given.get("max_depth") == 0 and not given.get("max_leaves"):
            raise ArgumentError(
                "`max_depth=0` means no limit, so `xgb_params` must set max_leaves."
            )
        if arguments["strategy"] == "shared" and (beyond := parameters.beyond_shared(given)):
            raise ArgumentError(
                f"`strategy='shared'` cannot honour {', '.join(beyond)}. Use "
                "`strategy='per_class'`."
            )
        splits = [(by, arguments[by]) for by in (BY_TIME, BY_GROUP) if arguments[by] is not None]
        if len(splits) > 1:
            raise ArgumentError("Set `validation_by_time` or `validation_by_group`, not both.")
        state, limit = arguments["random_state"], arguments["memory_limit"]
        categorical, folder = arguments["categorical_features"], arguments["checkpoint_dir"]
        threads, text = threads_for(arguments["n_jobs"]), arguments["text_features"]
        self.arguments = arguments
        self.n_estimators: int | None = arguments["n_estimators"]
        self.strategy: str = arguments["strategy"]
        self.class_weight = arguments["class_weight"]
        self.prior_correction: float | str = arguments["prior_correction"]
        self.calibration: str | None = arguments["calibration"]
        self.stopping = _stopping(arguments["early_stopping"], arguments["early_stopping_rounds"])
        self.validation_fraction: float = arguments["validation_fraction"]
        self.split_by = splits[0] if splits else None
        self.categorical_features = () if isinstance(categorical, str) else tuple(categorical)
        self.text_features = None if isinstance(text, str) else tuple(text)
        self.request = Request(arguments["device"], arguments["n_workers"], threads)
        self.memory_limit = None if limit is None else parse_size(limit, "memory_limit")
        self.checkpoint_dir: str | None = None if folder is None else os.fspath(folder)
        self.seed = int(state.randint(2**31) if hasattr(state, "randint") else (state or 0) % 2**31)

    def for_refit(self, n_rounds: int, strategy: str, prior_correction: float) -> "Settings":
        """Settle what a first fit has chosen, and hold no rows out."""
        other = copy.copy(self)
        other.n_estimators, other.strategy = n_rounds, strategy
        other.prior_correction, other.validation_fraction = prior_correction, 0.0
        other.calibration = other.stopping = None
        return other

    def holds_out(self, n_rows: int) -> bool:
        """Decide whether to hold rows out when there is no validation data."""
        if self.prior_correction == "auto" or self.calibration:
            return True
        if self.stopping == "auto":
            return n_rows >= FEWEST_ROWS_TO_HOLD_OUT
        return self.stopping is not None and self.stopping.needs_validation

    def policy(self, has_validation: bool, n_classes: int) -> StoppingPolicy | None:
        if self.stopping == "auto":
            has_few = n_classes < parameters.FEWEST_CLASSES_TO_SHARE
            found = PatienceUntilOverfit(follow_loss=True) if has_few else default_patience()
            return found if has_validation else None
        policy: StoppingPolicy | None = self.stopping
        return policy

    def n_rounds(self, policy: StoppingPolicy | None) -> int:
        return int(
            self.n_estimators or (ROUNDS_WITH_STOPPING if policy else ROUNDS_WITHOUT_STOPPING)
        )


def _check(values: Mapping[str, Any], rules: Mapping[str, _Rule]) -> None:
    for name, (test, expected) in rules.items():
        if name in values and not test(values[name]):
            given = with_public_urls(repr(values[name]))
            raise ArgumentError(f"`{name}` must be {expected}, not {given}.")


def _stopping(asked: Any, rounds: int | None) -> Any:
    if isinstance(asked, StoppingPolicy):
        Tracked.of(asked)
    if rounds is not None:
        if asked not in ("auto", True):
            raise ArgumentError("Set early_stopping or early_stopping_rounds, not both.")
        return Patience(rounds)
    if isinstance(asked, bool | np.bool_):
        return default_patience() if asked else None
    return asked
