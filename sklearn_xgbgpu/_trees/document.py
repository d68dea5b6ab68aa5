"""XGBoost's model document, which holds the trees. No other file knows its layout."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import xgboost

from . import ubjson
from .tree import Tree

_VERSION = [int(number) for number in re.findall(r"\d+", xgboost.__version__)[:3]]

StoredTree = dict[str, Any]
# A round's trees, each with the code of the class that it adds to.
Round = Sequence[tuple[int, StoredTree]]


class Header(NamedTuple):
    """What a stock model says besides its trees. It has a feature for each of `types`."""

    names: list[str] | None
    types: list[str]
    attributes: Mapping[str, Any] = MappingProxyType({})


@dataclass
class Document:
    """A parsed model. Its arrays are big-endian views of the bytes that it was read from."""

    root: dict[str, Any]

    @classmethod
    def read(cls, model: bytes | bytearray) -> "Document":
        return cls(ubjson.loads(model))

    @classmethod
    def of(cls, trees: list[StoredTree], intercept: np.ndarray, header: Header) -> "Document":
        """Build a model of one tree a round, to the byte as XGBoost would write it."""
        empty = np.empty(0, np.int32)
        forest = {
            "cats": {"enc": [], "feature_segments": empty, "sorted_idx": empty},
            "gbtree_model_param": {"num_parallel_tree": "1"},
        }
        learner = {
            "gradient_booster": {"name": "gbtree", "model": forest},
            "learner_model_param": {"boost_from_average": "0", "num_target": "1"},
        }
        document = cls({"learner": learner, "version": _VERSION})
        document.set_rounds([[(0, tree)] for tree in trees])
        document.set_intercept(intercept)
        document.header = header
        return document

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
        texts = (
            np.format_float_scientific(v, trim="-", exp_digits=1)
            for v in np.asarray(intercept, np.float32)
        )
        self._parameters["base_score"] = f"[{','.join(texts)}]".upper().replace("+", "")
        self._parameters["num_class"] = str(n_classes)
        self.root["learner"]["objective"] = (
            {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(n_classes)}}
            if n_classes
            else {"name": single_objective, "reg_loss_param": {"scale_pos_weight": "1"}}
        )

    @property
    def header(self) -> Header:
        learner = self.root["learner"]
        names, types = learner["feature_names"] or None, learner["feature_types"]
        return Header(names, types, learner["attributes"])

    @header.setter
    def header(self, header: Header) -> None:
        self._parameters["num_feature"] = str(len(header.types))
        self.root["learner"] |= {
            "attributes": dict(header.attributes),
            "feature_names": header.names or [],
            "feature_types": header.types,
        }


def is_shared(model: bytes | bytearray) -> bool:
    """Say whether UBJSON has vector leaves, without parsing it. No text can have the null byte."""
    return b"\0\x0cleaf_weights[" in model


def last_tree(booster: xgboost.Booster) -> Tree:
    """Read the splits of a booster's last round, which is one tree."""
    [tree] = Document.read(booster[booster.num_boosted_rounds() - 1].save_raw()).trees
    return Tree.from_document(tree)


def intercept_of(booster: xgboost.Booster) -> np.ndarray:
    """Read the intercept without writing the trees out."""
    return Document(json.loads(booster.save_config())).intercept
