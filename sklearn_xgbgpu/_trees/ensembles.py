"""The trees of a model, in training and in use. Each strategy has its kind.

Both have a length in rounds, and are sliced by rounds. Neither is changed in place.
"""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xgboost

from . import document as documents
from .document import Document, Header
from .leaves import Leaves
from .tree import Tree


@dataclass(frozen=True, eq=False)
class SharedTrees:
    """A tree a round, with leaves for all classes. XGBoost would take several times the memory."""

    trees: list[Tree]
    intercept: np.ndarray

    @classmethod
    def of(cls, document: Document) -> "SharedTrees":
        return cls(list(map(Tree.from_document, document.trees)), document.intercept)

    @staticmethod
    def numbering(tree: Tree) -> bytearray:
        """Write the stock model that predicts the number of a row's leaf in `tree`."""
        numbers = Leaves(np.arange(tree.n_leaves, dtype=np.float32)[:, None])
        numbered = SharedTrees([replace(tree, leaves=numbers)], np.zeros(1))
        return numbered.to_bytes(Header(names=None, types=["q"] * tree.n_features))

    def __len__(self) -> int:
        return len(self.trees)

    def __getitem__(self, rounds: slice) -> "SharedTrees":
        return SharedTrees(self.trees[rounds], self.intercept)

    @property
    def checksum(self) -> int:
        """Hash the last tree's values."""
        return zlib.crc32(self.trees[-1].leaves.values.tobytes())

    @property
    def n_bytes(self) -> int:
        return sum(tree.leaves.codes.nbytes for tree in self.trees)

    @cached_property
    def booster(self) -> xgboost.Booster:
        """Build a booster to predict with, which sparse rows need."""
        return self.to_booster(Header(names=None, types=["q"] * self.trees[0].n_features))

    def gains(self, n_features: int) -> np.ndarray:
        """Add up the gains of each feature's splits."""
        return np.asarray(sum(tree.gain_by_feature[:n_features] for tree in self.trees))

    def with_intercept(self, intercept: np.ndarray) -> "SharedTrees":
        return SharedTrees(self.trees, np.asarray(intercept, np.float32))

    def scaled(self, factor: float) -> "SharedTrees":
        """Multiply the leaves and the intercept."""
        trees = [replace(tree, leaves=tree.leaves.scaled(factor)) for tree in self.trees]
        return SharedTrees(trees, self.intercept * np.float32(factor))

    def rounded(self) -> "SharedTrees":
        """Round the leaves that training did not. The others come out as they are."""
        trees = [tree.with_values(tree.leaves.values) for tree in self.trees]
        return SharedTrees(trees, self.intercept)

    def to_bytes(self, header: Header, as_codes: bool = False) -> bytearray:
        """Write XGBoost's UBJSON. With `as_codes`, the leaves stay small, and it is not stock."""
        trees = [tree.to_document(as_codes) for tree in self.trees]
        return Document.of(trees, self.intercept, header).to_bytes()

    def to_booster(self, header: Header) -> xgboost.Booster:
        return xgboost.Booster(model_file=self.to_bytes(header))


@dataclass(frozen=True, eq=False)
class StockTrees:
    """A softprob booster for the CPU, with scalar leaves."""

    booster: xgboost.Booster
    n_bytes = 0  # of vector leaves

    def __len__(self) -> int:
        return int(self.booster.num_boosted_rounds())

    def __getitem__(self, rounds: slice) -> "StockTrees":
        return StockTrees(self.booster[rounds])

    @cached_property
    def intercept(self) -> np.ndarray:
        return documents.intercept_of(self.booster)

    @property
    def checksum(self) -> int:
        """Hash the last tree's thresholds and values."""
        last = Document.read(self.booster[len(self) - 1].save_raw()).trees[-1]
        return zlib.crc32(last["split_conditions"].astype(np.float32).tobytes())

    def gains(self, n_features: int) -> np.ndarray:
        """Add up the gains of each feature's splits."""
        gains = self.booster.get_score(importance_type="total_gain")
        names = self.booster.feature_names or [f"f{index}" for index in range(n_features)]
        return np.array([gains.get(name, 0.0) for name in names[:n_features]])

    def with_intercept(self, intercept: np.ndarray) -> "StockTrees":
        booster = self.booster[:]
        # The training machine's threads mean nothing elsewhere.
        booster.set_param([("nthread", 0), ("base_score", str(intercept.tolist()))])
        return StockTrees(booster)

    def scaled(self, factor: float) -> "StockTrees":
        """Multiply the leaves and the intercept."""
        document = Document.read(self.booster.save_raw())
        for tree in document.trees:
            tree["split_conditions"][tree["left_children"] < 0] *= np.float32(factor)
        document.set_intercept(self.intercept * np.float32(factor))
        return StockTrees(document.to_booster())

    def rounded(self) -> "StockTrees":
        """Keep scalar leaves exact, since they are a small part of their model."""
        return self

    def to_bytes(self, header: Header, as_codes: bool = False) -> bytearray:
        return self.to_booster(header).save_raw()

    def to_booster(self, header: Header) -> xgboost.Booster:
        if self.booster.num_features() == len(header.types):
            booster = self.booster[:]
            booster.feature_names, booster.feature_types = header.names, header.types
            booster.set_attr(**dict.fromkeys(booster.attributes()) | dict(header.attributes))
            return booster
        document = Document.read(self.booster.save_raw())
        document.header = header
        return document.to_booster()


Ensemble = SharedTrees | StockTrees
