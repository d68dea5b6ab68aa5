"""One tree a round for all classes, after SketchBoost (Iosipoi and Vakhrushev, NeurIPS 2022).

A round has four steps.

1. Sketch: project each row's gradient, a number for each class, on one random direction.
2. Grow: XGBoost finds a tree's splits on that one number. Its leaf values are thrown away.
3. Fit leaves: sum the full gradients in each leaf, which gives it a value for each class.
4. Apply: add those values to the margins of the training and the validation rows.

Rows x classes is the cost of a round, so it is visited once, in step 3. That visit also does
step 4 of the round before and step 1 of the round after. So a tree's splits come from gradients
that are one tree old, and its values do not. That also lets the next tree grow while this one is
finished and scored, which is what further threads gain most from.

All else adapts these steps to the data. hyperparameters.py lists it.
"""

from concurrent.futures import Future
from typing import Any

import numpy as np

from ..._planning.relevance import Marker
from ..._trees.ensembles import SharedTrees
from ..._trees.tree import Tree
from ..rows_by_class import LeafFinder, leaf_finder
from ..strategy import StrategyInputs
from .grower import Grower
from .hyperparameters import Hyperparameters
from .leaves import GradientSums, leaf_values
from .lookups import Lookups
from .markers import marker_due, marker_tree, marker_values
from .probabilities import Probabilities
from .scan import Scan
from .working_set import WorkingSet


class Shared:
    def __init__(self, inputs: StrategyInputs) -> None:
        self._device, self._schema = inputs.device, inputs.schema
        self._intercept, self._validation = inputs.intercept, inputs.validation
        self._trees: list[Tree] = []
        self._params = params = Hyperparameters.of(inputs.params)
        shares = np.exp(inputs.intercept.astype(np.float64))
        self._inputs, self._set = inputs, WorkingSet(inputs, shares)
        self._probabilities = Probabilities(inputs, self._set, shares)
        self._grower = Grower(inputs, self._set, params)
        self._lookups = Lookups(inputs.schema, params.lookup_leaves)
        self._sizes = shares * self._set.n_all_rows
        self._next_marker: Marker | None = None
        self._growing: Future[Tree] | None = None
        self._grower.rebin(self._importance())
        if isinstance(inputs.earlier, SharedTrees):
            self._replay(inputs.earlier)

    def boost(self, round_index: int) -> None:
        marker, is_lookup = self._next_marker, self._lookups.is_due
        growing, self._growing = self._growing, None
        tree = growing.result() if growing else self._next_tree(round_index)
        find_leaves, sums = self._sum_in(tree)
        if self._grower.grows_aside and not self._redraws_after(round_index):
            self._growing = self._device.aside(self._next_tree, round_index + 1)
        if marker:
            values = marker_values(marker, sums, self._device)
        else:
            values = leaf_values(
                sums,
                tree,
                self._params,
                self._device,
                mean_weight=self._set.mean_weight,
                mean_residual=self._probabilities.mean_residual,
                is_lookup=is_lookup,
            )
        self._unrounded = self._device.to_host(values)
        self._apply(tree.with_values(self._unrounded), find_leaves)

    def _next_tree(self, round_index: int) -> Tree:
        """Find the splits, from what the last pass has left."""
        rows, residual = self._probabilities.rows, self._probabilities.mean_residual
        gradient, hessian = self._probabilities.sketched_gradients()
        if marker := self._next_marker:
            tree = marker_tree(marker, self._params.lookup_leaves, rows, gradient, hessian)
        elif self._lookups.is_due:
            tree = self._lookups.grow(rows, self._importance(), gradient, hessian)
        else:
            tree = self._grower.grow(round_index, gradient, hessian, residual)
        # Undoes the gradients' scaling, since feature importances add up the gains of all trees.
        tree.nodes["loss_changes"] *= np.float32(residual)
        return tree

    def _replay(self, earlier: SharedTrees) -> None:
        """Reach the very state that training had, so that a resumed fit gives the same model."""
        for tree in earlier.trees:
            self._apply(tree, self._sum_in(tree)[0])

    def _sum_in(self, tree: Tree) -> tuple[LeafFinder, GradientSums]:
        """Sum the gradients in the tree's leaves, and learn from it what the next should be."""
        if self._next_marker:
            pass  # it was not chosen by its gain
        elif self._lookups.is_due:
            self._lookups.spend_credit()
        else:
            self._lookups.earn_credit(tree)
            self._grower.features.learn_from(tree, self._probabilities.mean_residual)
        find_leaves = leaf_finder(tree, self._device, self._schema.is_sparse)
        index = len(self._trees)
        sums = self._probabilities.update_and_sum(find_leaves, tree.n_leaves, index)
        self._next_marker = marker_due(self._params, index + 1, sums, self._sizes, self._device)
        if self._params.subsample == "auto" and not self._set.is_drawn and self._set.is_due(index):
            self._shed(index)
        return find_leaves, sums

    def _apply(self, tree: Tree, find_leaves: LeafFinder) -> None:
        """Add a finished tree to the model. Training rows get its values in the next pass."""
        round_index, values = len(self._trees), tree.leaves.values
        self._trees.append(tree)
        self._probabilities.apply_later(values)
        self._validation.add_tree(find_leaves, self._device.xp.asarray(values))
        if self._redraws_after(round_index):
            self._redraw(round_index)

    def _redraws_after(self, round_index: int) -> bool:
        return self._set.is_drawn and self._set.is_due(round_index)

    def _shed(self, round_index: int) -> None:
        residuals, mean = self._probabilities.residuals, self._probabilities.mean_residual
        if (kept := self._set.shed(residuals, mean, round_index)) is not None:
            self._probabilities.keep(kept)
            self._grower.rebin(self._importance())

    def _redraw(self, round_index: int) -> None:
        self._inputs.report(f"scanning {self._set.n_all_rows:,} rows after round {round_index}")
        self._probabilities.rows.close()
        self._grower.rebin(None)
        self._device.return_freed_memory()
        scan = Scan(self._inputs, self._trees)
        self._set.redraw(scan, round_index)
        self._probabilities.start_again(scan, round_index)
        del scan  # and its copy of the trees
        self._device.return_freed_memory()
        self._grower.rebin(self._importance())

    def _importance(self) -> Any:
        return self._set.importance(self._probabilities.residuals)

    def digest(self) -> tuple[int, float]:
        return self._trees[-1].checksum, float(np.abs(self._unrounded).mean(dtype=float))

    def export(self, n_rounds: int) -> SharedTrees:
        return SharedTrees(self._trees[:n_rounds], self._intercept)

    def release(self) -> None:
        if self._growing:
            self._growing.exception()  # waits for the tree that nobody needs
        self._probabilities.rows.close()
        del self._probabilities, self._grower, self._set, self._validation, self._inputs
