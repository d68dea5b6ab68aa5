"""Writing an ONNX graph as expressions."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partialmethod
from typing import Any

import numpy as np

try:
    import onnx
except ImportError as error:
    raise ImportError("Exporting needs onnx: pip install 'sklearn_xgbgpu[onnx]'.") from error

FLOAT, DOUBLE, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64
_OPSETS = {"": 21, "ai.onnx.ml": 5, "com.microsoft": 1}
# The tokeniser is no standard operator, but is built into ONNX Runtime.
_DOMAINS = {
    "LabelEncoder": "ai.onnx.ml",
    "TreeEnsemble": "ai.onnx.ml",
    "Tokenizer": "com.microsoft",
}
_END = np.iinfo(np.int64).max
# Newer than the operators need, so that ONNX Runtime before 1.24 refuses the file. Those releases
# can hang on these trees, or answer wrongly.
_IR_VERSION = 12
# Protocol Buffers' limit.
_MOST_BYTES = 2**31 - 1


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Beside it, an int counts as int64 and a float as float64."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    __add__ = partialmethod(op, "Add")
    __sub__ = partialmethod(op, "Sub")
    __mul__ = partialmethod(op, "Mul")
    __truediv__ = partialmethod(op, "Div")
    __lt__ = partialmethod(op, "Less")
    __gt__ = partialmethod(op, "Greater")
    __and__ = partialmethod(op, "And")
    __or__ = partialmethod(op, "Or")
    __invert__ = partialmethod(op, "Not")
    equals = partialmethod(op, "Equal")

    def __getitem__(self, at: Any) -> "Value":
        """Slice or gather along the first axis."""
        if not isinstance(at, slice):
            return self.op("Gather", at)
        return self.op("Slice", [at.start or 0], [_END if at.stop is None else at.stop])

    def look_up(self, table: Any) -> "Value":
        """Take the table's entries at these positions. -1 is the last."""
        return self.graph.op("Gather", table, self)

    def positions(self) -> "Value":
        """Find where a vector is true."""
        return self.op("NonZero").op("Reshape", [-1])

    def numbering(self) -> "Value":
        """Count along the first axis from 0."""
        return self.graph.op("Range", 0, self.op("Shape")[0], 1)

    def groups(self) -> "Value":
        """Number a vector's runs from 0. It is true where one starts."""
        return self.cast(INT64).op("CumSum", 0) - 1

    def shifted(self, by: int, fill: Any = 0) -> "Value":
        """Give each entry of a vector the one that lies `by` after it."""
        pads = np.full(abs(by), fill)
        parts = (self[by:], pads) if by > 0 else (pads, self[:by])
        return self.graph.op("Concat", *parts, axis=0)

    def summed_into(self, size: "Value", places: "Value", kind: Any) -> "Value":
        """Add each entry of a vector to its place in a new one, of the shape `size`."""
        zeros = size.op("ConstantOfShape", value=np.zeros(1, kind))
        return zeros.op("ScatterElements", places, self, reduction="add")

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
    # Of its operators, and those of the graphs within it.
    domains: set[str] = field(default_factory=set)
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
        array = np.asarray(given)
        name = f"{self.prefix}c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return Value(self, name)

    def op(self, kind: str, *operands: Any, n_outputs: int = 1, **attributes: Any) -> Value:
        """Add a node, and give its last output. Operands that are no `Value` become constants."""
        names = [(x if isinstance(x, Value) else self.constant(x)).name for x in operands]
        for key, given in attributes.items():
            if isinstance(given, np.ndarray):
                attributes[key] = onnx.numpy_helper.from_array(given)
        outputs = [f"{self.prefix}{len(self.nodes)}" + "'" * index for index in range(n_outputs)]
        self.domains.add(domain := _DOMAINS.get(kind, ""))
        self.nodes.append(onnx.helper.make_node(kind, names, outputs, domain=domain, **attributes))
        return Value(self, outputs[-1])

    def by_chunks(
        self, function: Callable[..., Value], tensors: Sequence[Value], most_rows: int, width: int
    ) -> Value:
        """Call `function` on a few rows of the tensors at a time, to bound the memory.

        It gives rows x `width` in float32. The last chunk is filled up with the last row.
        """
        n_rows = tensors[0].op("Shape")[0]
        size = n_rows.op("Clip", 1, most_rows)
        body = Graph(f"{self.prefix}{len(self.nodes)}.", self.domains)
        number = body.input(f"{body.prefix}number", np.int64, [])
        body.output(body.input(f"{body.prefix}goes on", bool, []), f"{body.prefix}on", bool, [])
        rows = (number * size + self.op("Range", 0, size, 1)).op("Min", n_rows - 1)
        result = function(*(rows.look_up(tensor) for tensor in tensors))
        body.output(result, f"{body.prefix}result", np.float32, ["chunk", width])
        whole = ((n_rows + size - 1) / size).op("Loop", True, body=body.to_graph("a chunk"))
        return whole.op("Reshape", [-1, width]).op("Slice", [0], n_rows.op("Unsqueeze", [0]))

    def to_graph(self, name: str) -> Any:
        parts = list(self.inputs.values()), self.outputs, self.constants
        return onnx.helper.make_graph(self.nodes, name, *parts)

    def to_model(self, name: str, version: str, metadata: dict[str, str]) -> onnx.ModelProto:
        if sum(part.ByteSize() for part in (*self.nodes, *self.constants)) > _MOST_BYTES:
            raise ValueError("An ONNX file cannot pass 2 GiB. Fit fewer or smaller trees.")
        opsets = [onnx.helper.make_opsetid(own, _OPSETS[own]) for own in sorted(self.domains)]
        model = onnx.helper.make_model(self.to_graph(name), opset_imports=opsets)
        model.ir_version, model.producer_name, model.producer_version = _IR_VERSION, name, version
        model.doc_string = "It needs ONNX Runtime 1.24 or later."
        onnx.helper.set_model_props(model, metadata)
        return model


def _described(name: str, kind: Any, shape: Sequence[Any], text: str = "") -> Any:
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    return onnx.helper.make_tensor_value_info(name, element, shape, text)
