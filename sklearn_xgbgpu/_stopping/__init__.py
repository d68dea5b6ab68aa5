"""Validation metrics, and the policies that decide from them when to stop."""

# Released pickles name these here.
from .policies import Patience as Patience
from .policies import StoppingPolicy as StoppingPolicy
from .policies import TimeBudget as TimeBudget
from .policies import _Either as _Either
