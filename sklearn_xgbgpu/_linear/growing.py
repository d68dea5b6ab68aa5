"""A warm start's linear model: a short fit on the present rows, joined with the earlier weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Workspace
from .bags import Bags
from .fitting import LinearStart
from .folds import N_FOLDS, Folds, Trainer, epochs_for
from .model import LinearModel, Weights, first_tokens
from .sample import Sample
from .terms import Term, Text, Vector

# The earlier weights have had their visits, so the fit takes this share of a fresh one's.
_SHARE_OF_EPOCHS = 1 / 3


def grow(
    workspace: Workspace,
    _: Sequence[Partition],
    sample: Sample,
    earlier: LinearModel,
    places: np.ndarray,
    has_earlier_rows: bool,
    seed: int,
    threads: int,
) -> LinearStart:
    """`earlier` has the present terms and `n_classes`, and its weights' classes go to `places`.

    Earlier weights make almost no error on the rows that they saw. So if those are in the sample,
    the trees train on the new folds' margins alone, and the model takes the mean of old and new.
    If not, the earlier weights stay as they are, for nothing else remembers those rows, and the
    folds only add the tokens and classes that they lack.
    """
    n_classes, budget = earlier.n_classes, earlier.sample[0]
    room = max(budget // n_classes - earlier.first_tokens[-1], 0) // len(earlier.terms)
    pairs = zip(earlier.terms, sample.cells, strict=True)
    terms = tuple(_with_new_tokens(term, cells, room, threads) for term, cells in pairs)
    firsts = first_tokens(terms)
    columns = [term.bags(cells) for term, cells in zip(terms, sample.cells, strict=True)]
    bags = Bags.joined(columns, firsts)
    trainer = Trainer(n_classes, seed, threads, workspace.raise_if_cancelled)
    epochs = max(1, round(epochs_for(len(sample)) * _SHARE_OF_EPOCHS))
    folds = trainer.fit(sample, bags, firsts[-1], epochs, N_FOLDS)

    # Each term's earlier tokens come first.
    sizes = np.diff(earlier.first_tokens)
    tokens = np.concatenate([first + np.arange(n) for first, n in zip(firsts, sizes, strict=False)])
    cells = earlier.weights.matrix(len(places)).tocoo()
    shape = firsts[-1], n_classes
    before = sparse.csr_array((cells.data, (tokens[cells.row], places[cells.col])), shape)
    is_old = np.isin(np.arange(shape[0]), tokens), np.isin(np.arange(n_classes), places)

    def joined(fold: Weights, share_of_earlier: float) -> Weights:
        new = fold.matrix(n_classes).tocoo(copy=True)
        new.data[is_old[0][new.row] & is_old[1][new.col]] *= 1 - share_of_earlier
        both = sparse.csr_array(new + before * np.float32(share_of_earlier))
        return Weights(both.data, both.indices.astype(np.uint16), both.indptr.astype(np.int64))

    fitted = [joined(fold, 0.5 if has_earlier_rows else 1) for fold in folds.weights]
    weights = Folds(folds.of_rows, fitted, folds.gains).mean(n_classes)
    model = replace(earlier, terms=terms, weights=weights)
    if has_earlier_rows:
        model = replace(model, gains=folds.gains, sample=(budget, sample.checksum))
        fitted = folds.weights
    dense = 4 * shape[0] * n_classes * min(threads, N_FOLDS)
    peak_bytes = sample.n_bytes + bags.n_bytes + dense
    return LinearStart(model, sample.ids, folds.of_rows, fitted, peak_bytes)


def _with_new_tokens(term: Term, cells: pa.Array, room: int, threads: int) -> Term:
    """After the earlier ones, and at most `room` of them."""
    if isinstance(term, Vector):
        return term
    most = len(term.names) + room
    if isinstance(term, Text):
        names = pd.Index(term.learned(cells, most, threads)[0].names, object)
        return replace(term, names=[*term.names, *names[~names.isin(term.names)][:room]])
    codes = np.array(term.learned(cells, most, threads)[0].codes, int)
    return replace(term, codes=[*term.codes, *codes[~np.isin(codes, term.codes)][:room].tolist()])
