"""One tree a round for all classes, after SketchBoost (Iosipoi and Vakhrushev, NeurIPS 2022).

A round has four steps.

1. Sketch: project each row's gradient, a number for each class, on one random direction.
2. Grow: XGBoost finds a tree's splits on that one number. Its leaf values are thrown away.
3. Fit leaves: sum the full gradients in each leaf, which gives it a value for each class.
4. Apply: add those values to the margins of the training and the validation rows.

Rows x classes is the cost of a round, so it is visited once, in step 3. That visit also does
step 4 of the round before and step 1 of the round after. So a tree's splits come from gradients
that are one tree old, and its values do not.

All else adapts these steps to the data. parts.py lists it, and switches it off.
"""

from typing import Any

import numpy as np
import xgboost

from ..._trees import document
from ..._trees.tree import Tree
from ..rows_by_class import LeafFinder, leaf_finder
from ..strategy import StrategyInputs
from .grower import Grower
from .leaves import leaf_values
from .lookups import Lookups
from .parts import Parts
from .probabilities import Probabilities
from .scan import Scan
from .schedule import Schedule
from .working_set import WorkingSet


class Shared:
    def __init__(self, inputs: StrategyInputs) -> None:
        self._device, self._schema, params = inputs.device, inputs.schema, inputs.params
        self._intercept, self._validation = inputs.intercept, inputs.validation
        self._trees: list[dict[str, Any]] = []
        self._parts = parts = Parts.of(params)
        shares = np.exp(inputs.intercept.astype(np.float64))
        self._inputs, self._set = inputs, WorkingSet(inputs, shares)
        self._probabilities = Probabilities(inputs, self._set, shares, parts)
        self._grower = Grower(inputs, self._set, parts)
        self._lookups = Lookups(inputs.schema, params["lookup_leaves"] if parts.lookups else 0)
        self._schedule = Schedule(params, self._set.mean_weight, parts)
        self._grower.rebin(self._importance())
        if inputs.earlier:
            self._replay(inputs.earlier)

    def boost(self, round_index: int) -> None:
        gradient, hessian = self._probabilities.sketched_gradients()
        is_lookup, residual_before = self._lookups.is_due, self._probabilities.mean_residual
        if is_lookup:
            tree = self._lookups.grow(
                self._probabilities.rows, self._importance(), gradient, hessian
            )
        else:
            tree = self._grower.grow(round_index, gradient, hessian, residual_before)
        # Undoes the gradients' scaling, since feature importances add up the gains of all trees.
        tree.nodes["loss_changes"] *= np.float32(residual_before)

        find_leaves = leaf_finder(tree, self._device, self._schema.is_sparse)
        self._learn_from(tree)
        sums = self._probabilities.update_and_sum(find_leaves, tree.n_leaves, len(self._trees))
        step = self._schedule.step(self._probabilities.mean_residual, is_lookup)
        self._apply(tree, find_leaves, leaf_values(sums, tree, step, self._device))

    def _replay(self, earlier: xgboost.Booster) -> None:
        """Reach the very state that training had, so that a resumed fit gives the same model."""
        for stored in document.tree_documents(earlier.save_raw()):
            tree = Tree.from_document(stored)
            find_leaves = leaf_finder(tree, self._device, self._schema.is_sparse)
            self._learn_from(tree)
            self._probabilities.update_and_sum(find_leaves, tree.n_leaves, len(self._trees))
            values = stored["leaf_weights"].reshape(tree.n_leaves, -1)
            self._apply(tree, find_leaves, self._device.xp.asarray(values))

    def _learn_from(self, tree: Tree) -> None:
        """Decide whether the next tree is a lookup, and which features it gets if not."""
        if self._lookups.is_due:
            self._lookups.spend_credit()
        else:
            self._lookups.earn_credit(tree)
            self._grower.features.learn_from(tree, self._probabilities.mean_residual)

    def _apply(self, tree: Tree, find_leaves: LeafFinder, values: Any) -> None:
        """`values` is leaves x classes, in margins. Training rows get them in the next pass."""
        round_index = len(self._trees)
        self._trees.append(tree.to_document(self._device.to_host(values)))
        self._probabilities.apply_later(values)
        self._validation.add_tree(find_leaves, values)
        if self._parts.row_sampling and self._set.is_due(round_index):
            (self._redraw if self._set.is_drawn else self._shed)(round_index)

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
        return self._set.importance(self._probabilities.residuals, self._parts.importance)

    def digest(self) -> tuple[int, float]:
        size = np.abs(self._trees[-1]["leaf_weights"]).mean(dtype=float)
        return Tree.from_document(self._trees[-1]).checksum, float(size)

    def export(self, n_rounds: int) -> xgboost.Booster:
        model = document.assemble(self._trees[:n_rounds], self._intercept, self._schema.n_features)
        return xgboost.Booster(model_file=model)

    def release(self) -> None:
        self._probabilities.rows.close()
        del self._probabilities, self._grower, self._set, self._validation, self._inputs
