"""Released pickles name `OptunaPruning` here."""

from ._stopping.pruning import OptunaPruning as OptunaPruning
