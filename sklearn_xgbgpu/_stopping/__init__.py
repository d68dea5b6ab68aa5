"""Validation metrics, and the policies that decide from them when to stop."""

# Released pickles name these here.
from .policies import Patience, StoppingPolicy, TimeBudget, _Either  # noqa: F401
