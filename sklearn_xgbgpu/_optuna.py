"""Released pickles name `OptunaPruning` here."""

from ._stopping.optuna_policy import OptunaPruning as OptunaPruning
