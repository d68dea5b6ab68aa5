"""The file of a model or checkpoint: XGBoost's, with our JSON and a seal in its attributes."""

import json
import re
import zlib
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import xgboost

from sklearn_xgbgpu_connectors.errors import ModelFileError

from .._trees.document import Document, Header, is_shared
from .._trees.ensembles import Ensemble, SharedTrees, StockTrees
from . import migrations

FORMAT_VERSION = 3
# The first two are stock. The others are compressed, and "compact" rounds what training did not.
Form = Literal["ubj", "json", "lossless", "compact"]
# Attributes are written first and in order of name, so the seal precedes any text of users'.
_SEAL, _CONTENT = "sklearn_xgbgpu.1.seal", "sklearn_xgbgpu.2.content"
_NO_CHECKSUM = b"-" * 8
_SEAL_PATTERN = re.compile(rb"sklearn_xgbgpu (\w+) format (\d+) crc32 ([-0-9a-f]{8})")


class ModelFile(NamedTuple):
    """What a file holds. Its `kind` is "model" or "checkpoint"."""

    trees: Ensemble
    header: Header
    content: dict[str, Any]

    def _labelled(self, kind: str) -> Header:
        ours = {
            _SEAL: f"sklearn_xgbgpu {kind} format {FORMAT_VERSION} crc32 {_NO_CHECKSUM.decode()}",
            _CONTENT: json.dumps(self.content, allow_nan=False),
        }
        return self.header._replace(attributes={**self.header.attributes, **ours})

    def to_booster(self, kind: str) -> xgboost.Booster:
        return self.trees.to_booster(self._labelled(kind))

    def to_bytes(self, kind: str, form: Form) -> bytearray:
        header = self._labelled(kind)
        if form == "ubj":
            data = self.trees.to_bytes(header)
        elif form == "json":
            data = self.trees.to_booster(header).save_raw("json")
        else:  # with the seal on a line of its own, which any release can read
            trees = self.trees.rounded() if form == "compact" else self.trees
            data = bytearray(f"{header.attributes[_SEAL]}\n".encode())
            data += pa.compress(trees.to_bytes(header, as_codes=True), "zstd").to_pybytes()
        seal = _SEAL_PATTERN.search(data)
        assert seal is not None
        data[slice(*seal.span(3))] = b"%08x" % zlib.crc32(data)
        return data

    @classmethod
    def read(cls, data: bytes | bytearray, kind: str, name: str) -> "ModelFile":
        """Open a file's bytes. Its JSON is lifted to the present format."""
        version, body = _unsealed(data, kind, name)
        if is_shared(body):
            document = Document.read(body)
            migrations.lift_leaves(document)
            trees: Ensemble = SharedTrees.of(document)
            header = document.header
        else:
            trees = StockTrees(booster := xgboost.Booster(model_file=bytearray(body)))
            header = Header(list(booster.feature_names or ()), [], booster.attributes())
        others = {key: v for key, v in header.attributes.items() if key not in (_SEAL, _CONTENT)}
        content = migrations.lifted(json.loads(header.attributes[_CONTENT]), kind, version)
        return cls(trees, header._replace(attributes=others), content)


def _unsealed(data: bytes | bytearray, kind: str, name: str) -> tuple[int, bytes | bytearray]:
    """Check a file, since XGBoost can crash on a damaged one. Give its version and its UBJSON."""
    seal = _SEAL_PATTERN.search(data)
    if seal is None or seal[1].decode() != kind:
        raise ModelFileError(
            f"{name} is damaged, or is not a sklearn_xgbgpu {kind}. A plain XGBoost model has no "
            "classes or columns: open it with xgboost.Booster."
        )
    if (version := int(seal[2])) > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade sklearn_xgbgpu."
        )
    damaged = ModelFileError(
        f"{name} is damaged: it was cut short or changed, or XGBoost saved it again. Copy the file "
        "that sklearn_xgbgpu wrote. For another format, load that and call save_model."
    )
    before, after = memoryview(data)[: seal.start(3)], memoryview(data)[seal.end() :]
    found = b"%08x" % zlib.crc32(after, zlib.crc32(_NO_CHECKSUM, zlib.crc32(before)))
    is_compressed = seal.start() == 0
    is_checked = is_compressed or seal[3] != _NO_CHECKSUM
    if is_checked and seal[3] != found:
        raise damaged
    if is_compressed:
        return version, pa.input_stream(pa.py_buffer(after[1:]), compression="zstd").read()
    if is_checked and data.startswith(b"{L"):  # in JSON a key begins with a quote
        return version, data
    try:
        return version, xgboost.Booster(model_file=bytearray(data)).save_raw()
    except xgboost.core.XGBoostError as error:
        raise damaged from error
