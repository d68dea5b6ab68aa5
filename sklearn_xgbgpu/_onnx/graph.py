"""Writing an ONNX graph as expressions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partialmethod
from typing import Any

import numpy as np

try:
    import onnx
except ImportError as error:
    raise ImportError("Exporting needs onnx: pip install 'sklearn_xgbgpu[onnx]'.") from error

FLOAT, DOUBLE, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64
_OPSETS = {"": 21, "ai.onnx.ml": 5}
_OF_ML = ("LabelEncoder", "TreeEnsemble")
# Newer than the operators need, so that ONNX Runtime before 1.24 refuses the file. Those releases
# can hang on these trees, or answer wrongly.
_IR_VERSION = 12
# Protocol Buffers' limit.
_MOST_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. A Python number beside it counts as float64."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    __add__ = partialmethod(op, "Add")
    __sub__ = partialmethod(op, "Sub")
    __mul__ = partialmethod(op, "Mul")
    __truediv__ = partialmethod(op, "Div")

    def __floordiv__(self, other: Any) -> "Value":
        return (self / other).op("Floor")

    def __mod__(self, other: Any) -> "Value":
        return self - self // other * other

    def cast(self, kind: int) -> "Value":
        return self.op("Cast", to=kind)

    def replaced(self, condition: "Value", by: Any) -> "Value":
        return condition.op("Where", by, self)


@dataclass
class Graph:
    """Its own names start with `prefix`, which no input's or output's name may."""

    prefix: str
    nodes: list[Any] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)

    @classmethod
    def avoiding(cls, names: Collection[str]) -> "Graph":
        prefix = "~"
        while any(name.startswith(prefix) for name in names):
            prefix += "~"
        return cls(prefix)

    def input(self, name: str, kind: Any, shape: Sequence[Any], text: str = "") -> Value:
        self.inputs[name] = _described(name, kind, shape, text)
        return Value(self, name)

    def output(self, value: Value, name: str, kind: Any, shape: Sequence[Any]) -> None:
        while name in self.inputs:
            name += "_"
        self.nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(_described(name, kind, shape))

    def constant(self, given: Any) -> Value:
        array = np.asarray(given, np.float64 if type(given) is int else None)
        name = f"{self.prefix}c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return Value(self, name)

    def op(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        """Add a node. Operands that are no `Value` become constants, and arrays tensors."""
        names = [(x if isinstance(x, Value) else self.constant(x)).name for x in operands]
        for key, given in attributes.items():
            if isinstance(given, np.ndarray):
                attributes[key] = onnx.numpy_helper.from_array(given)
        name, domain = f"{self.prefix}{len(self.nodes)}", "ai.onnx.ml" if kind in _OF_ML else ""
        self.nodes.append(onnx.helper.make_node(kind, names, [name], domain=domain, **attributes))
        return Value(self, name)

    def to_graph(self, name: str) -> Any:
        parts = list(self.inputs.values()), self.outputs, self.constants
        return onnx.helper.make_graph(self.nodes, name, *parts)

    def to_model(self, name: str, version: str, metadata: dict[str, str]) -> onnx.ModelProto:
        if sum(part.ByteSize() for part in (*self.nodes, *self.constants)) > _MOST_BYTES:
            raise ValueError("An ONNX file cannot pass 2 GiB. Fit fewer or smaller trees.")
        opsets = [onnx.helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = onnx.helper.make_model(self.to_graph(name), opset_imports=opsets)
        model.ir_version, model.producer_name, model.producer_version = _IR_VERSION, name, version
        model.doc_string = "It needs ONNX Runtime 1.24 or later."
        onnx.helper.set_model_props(model, metadata)
        return model


def _described(name: str, kind: Any, shape: Sequence[Any], text: str = "") -> Any:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    return onnx.helper.make_tensor_value_info(name, element, shape, text)
