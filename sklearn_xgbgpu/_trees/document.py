"""XGBoost's model document, which holds the trees. No other file knows its layout."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from .._utils import xgboost_version
from . import ubjson
from .tree import Tree

StoredTree = dict[str, Any]
# A round's trees, each with the code of the class that it adds to.
Round = Sequence[tuple[int, StoredTree]]


@dataclass
class Document:
    """A parsed model. Vector leaves are big-endian views of the bytes that it was read from."""

    root: dict[str, Any]

    @classmethod
    def read(cls, model: bytes | bytearray) -> "Document":
        return cls(ubjson.loads(model, as_views="leaf_weights"))

    def to_bytes(self) -> bytearray:
        return ubjson.dumps(self.root)

    def to_booster(self) -> xgboost.Booster:
        return xgboost.Booster(model_file=self.to_bytes())

    @property
    def _forest(self) -> Any:
        return self.root["learner"]["gradient_booster"]["model"]

    @property
    def _parameters(self) -> Any:
        return self.root["learner"]["learner_model_param"]

    @property
    def trees(self) -> list[StoredTree]:
        return list(self._forest["trees"])

    @property
    def rounds(self) -> list[Round]:
        pairs = list(zip(self._forest["tree_info"], self.trees, strict=True))
        return [pairs[first:end] for first, end in pairwise(self._forest["iteration_indptr"])]

    def set_rounds(self, rounds: Sequence[Round]) -> None:
        pairs = [pair for own in rounds for pair in own]
        self._forest["trees"] = [tree | {"id": index} for index, (_, tree) in enumerate(pairs)]
        self._forest["tree_info"] = [code for code, _ in pairs]
        self._forest["iteration_indptr"] = np.cumsum([0, *map(len, rounds)]).tolist()
        self._forest["gbtree_model_param"]["num_trees"] = str(len(pairs))

    @property
    def intercept(self) -> np.ndarray:
        return np.array(json.loads(self._parameters["base_score"]), np.float32)

    def set_intercept(self, intercept: Any, single_objective: str = "reg:squarederror") -> None:
        """Set the outputs too: softprob over several, or `single_objective` for one."""
        n_classes = len(intercept) if len(intercept) > 1 else 0
        self._parameters["base_score"] = str(np.asarray(intercept).tolist())
        self._parameters["num_class"] = str(n_classes)
        self.root["learner"]["objective"] = (
            {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(n_classes)}}
            if n_classes
            else {"name": single_objective, "reg_loss_param": {"scale_pos_weight": "1"}}
        )

    def set_n_features(self, n_features: int) -> None:
        """Add features that no tree reads, or take such away. All features lose their names."""
        self._parameters["num_feature"] = str(n_features)
        self.root["learner"] |= {"feature_names": [], "feature_types": []}

    def scale(self, factor: float) -> None:
        """Multiply the leaves and the intercept."""
        for tree in self.trees:
            if "leaf_weights" in tree:
                tree["leaf_weights"] *= np.float32(factor)
            else:
                tree["split_conditions"][tree["left_children"] < 0] *= np.float32(factor)
        self.set_intercept(self.intercept * np.float32(factor))


def assemble(trees: list[StoredTree], intercept: np.ndarray, n_features: int) -> bytearray:
    """Build a stock model of one tree a round: softprob, or a regressor if there is one output."""
    forest = {"gbtree_model_param": {"num_parallel_tree": "1"}}
    learner = {
        "attributes": {},
        "gradient_booster": {"name": "gbtree", "model": forest},
        "learner_model_param": {"boost_from_average": "0", "num_target": "1"},
    }
    document = Document({"learner": learner, "version": [*xgboost_version.VERSION, 0]})
    document.set_rounds([[(0, tree)] for tree in trees])
    document.set_intercept(intercept)
    document.set_n_features(n_features)
    return document.to_bytes()


def tree_documents(model: bytes | bytearray) -> list[StoredTree]:
    """Read the trees into arrays of their own, in this machine's byte order."""
    return Document(ubjson.loads(model)).trees


def intercept_of(booster: xgboost.Booster) -> np.ndarray:
    """Read the intercept without writing the trees out."""
    return Document(json.loads(booster.save_config())).intercept


def with_n_features(booster: xgboost.Booster, n_features: int) -> xgboost.Booster:
    if booster.num_features() == n_features:
        return booster
    document = Document.read(booster.save_raw())
    document.set_n_features(n_features)
    return document.to_booster()


def read_forest(model: bytearray) -> tuple[list[Tree], np.ndarray, np.ndarray]:
    document = Document.read(model)
    return forest_of(document.trees, document.intercept)


def forest_of(
    trees: list[StoredTree], intercept: np.ndarray
) -> tuple[list[Tree], np.ndarray, np.ndarray]:
    """Give a shared model's trees, all their leaves x classes, and the intercept.

    One more leaf at the end adds nothing.
    """
    leaves = [*(tree["leaf_weights"].ravel() for tree in trees), 0 * intercept]
    values = np.concatenate(leaves, dtype=np.float32)
    return list(map(Tree.from_document, trees)), values.reshape(-1, len(intercept)), intercept
