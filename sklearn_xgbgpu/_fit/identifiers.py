"""What a model remembers of an ID's values. It is added last, so it is zero for a new one."""

from dataclasses import replace

from scipy import sparse

from .._backends.base import Session
from .._data.category_orders import count_pairs
from .._data.kinds.categories import Identifier
from .._linear.model import LinearModel, Weights
from .._linear.terms import CATEGORY_VALUE, CategoryTerm
from .._model.model import Model
from .dataset import Dataset

# Each of a value's rows raises the odds of its class by this much, which outweighs all else.
_ODDS_A_ROW = 1e4


def memories(session: Session, data: Dataset) -> dict[int, sparse.csr_array]:
    """Make, for each `Identifier` by position, the weights of its values x classes."""
    columns = {at: c for at, c in data.schema.categories.items() if isinstance(c, Identifier)}
    found = count_pairs(
        session, replace(data.split.table.spool, classes=data.schema.classes), columns
    )
    return {
        at: ((rows * _ODDS_A_ROW).log1p() / CATEGORY_VALUE).rint() for at, rows in found.items()
    }


def with_memories(model: Model, by_position: dict[int, sparse.csr_array]) -> Model:
    """Add them to the model's linear terms, unless it has them from an earlier fit."""
    n_classes = len(model.classes)
    nothing = Weights.of(sparse.csr_array((0, n_classes)))
    linear = model.linear or LinearModel((), (), (), nothing, n_classes, budget=0)
    for position, weights in by_position.items():
        column = model.schema.categories[position]
        if not any(isinstance(own, CategoryTerm) and own.column is column for own in linear.terms):
            stacked = sparse.vstack([linear.weights.matrix(n_classes), weights], "csr")
            linear = replace(
                linear,
                terms=(*linear.terms, CategoryTerm(column, list(range(weights.shape[0])))),
                positions=(*linear.positions, position),
                gains=(*linear.gains, 0.0),
                weights=Weights.of(stacked),
            )
            model = replace(model, linear=linear)
    return model
