"""Building an ONNX graph with Python's operators, so that formulas written for NumPy's arrays serve here too."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from stagewise.export.names import as_utf8, free_name

ML = "ai.onnx.ml"
ROWS = "rows"
_OPSETS = {"": 21, ML: 5}
_IR_VERSION = 10  # the first with these operator sets; a runtime refuses any newer than its own
_BYTES_PER_NODE = 256  # for its names


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Nodes are written straight into the model: building them apart would copy every large table twice."""

    def __init__(self, input_names: Iterable[str]) -> None:
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        self.proto = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets, producer_name="stagewise")
        self.proto.graph.name = "stagewise"
        self._taken = set(input_names)
        self._known: dict[tuple[Any, ...], Value] = {}  # so that no constant or step is written twice

    def input(self, name: str, dtype: Any, shape: Sequence[int | str], description: str) -> Value:
        self.proto.graph.input.append(helper.make_tensor_value_info(name, element_type(dtype), shape, description))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: Any, shape: Sequence[int | str]) -> None:
        name = self._add_node("Identity", [value], name).output[0]
        self.proto.graph.output.append(helper.make_tensor_value_info(name, element_type(dtype), shape))

    def constant(self, content: Any) -> Value:
        array = np.asarray(content)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = value = Value(self, self._claim(f"constant_{len(self._taken)}"))
            self.proto.graph.initializer.append(numpy_helper.from_array(array, value.name))
        return self._known[key]

    def apply(self, operator: str, *operands: Any, named: str = "", **attributes: int) -> Value:
        """A standard operator. Operands that are not values become constants."""
        values = [each if isinstance(each, Value) else self.constant(each) for each in operands]
        key = (operator, *values, *attributes.items())
        if key not in self._known:
            node = self._add_node(operator, values, named)
            node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
            self._known[key] = Value(self, node.output[0])
        return self._known[key]

    def sort_rows(self, operand: Value, width: int) -> Value:
        node = self._add_node("TopK", [operand, self.constant([width])])
        node.output.append(self._claim(f"{node.name}_order"))
        node.attribute.append(helper.make_attribute("largest", 0))
        return Value(self, node.output[0])

    def apply_ml(self, operator: str, operand: Value, **attributes: int | np.ndarray) -> Value:
        """An operator of the ML domain. Arrays of int64 or of strings become lists, and others tensors."""
        node = self._add_node(operator, [operand])
        node.domain = ML
        for name, content in attributes.items():
            if isinstance(content, int):
                node.attribute.add(name=name, type=onnx.AttributeProto.INT, i=content)
            elif content.dtype == np.int64:
                node.attribute.add(name=name, type=onnx.AttributeProto.INTS, ints=content.tolist())
            elif content.dtype == object:
                node.attribute.add(name=name, type=onnx.AttributeProto.STRINGS, strings=map(str.encode, content))
            else:
                node.attribute.add(name=name, type=onnx.AttributeProto.TENSOR, t=numpy_helper.from_array(content))
        return Value(self, node.output[0])

    @property
    def n_bytes(self) -> int:
        """A little over the file's size. Summed by part, since protobuf fails to measure a message over its limit."""
        graph = self.proto.graph
        parts = [*graph.input, *graph.initializer, *(each for node in graph.node for each in node.attribute)]
        return sum(part.ByteSize() for part in parts) + _BYTES_PER_NODE * (len(graph.node) + len(parts))

    def _add_node(self, operator: str, operands: Sequence[Value], name: str = "") -> onnx.NodeProto:
        name = self._claim(name or f"{operator}_{len(self._taken)}")
        return self.proto.graph.node.add(
            op_type=operator, name=name, input=[each.name for each in operands], output=[name]
        )

    def _claim(self, wanted: str) -> str:
        self._taken.add(name := free_name(wanted, self._taken))
        return name


@dataclass(frozen=True)
class Value:
    """A tensor in a graph; a column is rows x 1. ONNX converts no types, so write 1.0 for floats and 1 for int64."""

    graph: Graph
    name: str

    # ONNX Runtime drops an Add of a constant that is 0 as a float32, and a Mul by one that is 1. It keeps these forms.
    def __add__(self, other: Any) -> Value:
        return self.apply("Add" if isinstance(other, Value | int) else "Sum", other)

    def __mul__(self, other: Any) -> Value:
        if isinstance(other, float) and math.isclose(other, 1.0, rel_tol=1e-6):
            return self.apply("Mul", -other).apply("Neg")
        return self.apply("Mul", other)

    __rmul__ = __mul__

    def __sub__(self, other: Any) -> Value:
        return self.apply("Sub", other)

    def __truediv__(self, other: Any) -> Value:
        return self.apply("Div", other)

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any) -> Value:
        return self.apply("Floor") if function is np.floor else NotImplemented

    def apply(self, operator: str, *operands: Any, **attributes: int) -> Value:
        return self.graph.apply(operator, self, *operands, named="", **attributes)

    def cast(self, dtype: Any) -> Value:
        return self.apply("Cast", to=element_type(dtype))

    def flat(self) -> Value:
        return self.apply("Squeeze", [1])

    def columns(self, positions: Sequence[int]) -> Value:
        return self.apply("Gather", positions, axis=1)

    def choose(self, if_true: Any, if_false: Any) -> Value:
        return self.apply("Where", if_true, if_false)

    def look_up(self, table: np.ndarray) -> Value:
        """`table[self]`."""
        return self.graph.apply("Gather", table, self)

    def checked(self, table: np.ndarray, fault: str) -> Value:
        """`table[self]`, for an index that may be too high: ONNX's one way to fail. A runtime then quotes `fault`."""
        return self.graph.apply("Gather", table, self, named=as_utf8(fault))

    def count_below(self, ascending: np.ndarray) -> Value:
        """For each row of a column, how many of `ascending` are less. ONNX has no search, so this takes two scans."""
        width = math.isqrt(len(ascending)) + 1
        highest = np.inf if ascending.dtype.kind == "f" else np.iinfo(ascending.dtype).max
        blocks = np.full((len(ascending) // width + 1, width), highest, ascending.dtype)
        blocks.ravel()[: len(ascending)] = ascending

        def scan(entries: Any) -> Value:
            return self.apply("Greater", entries).cast(np.int64).apply("ReduceSum", [1])

        block = scan(blocks[:, -1])
        return block * width + scan(block.flat().look_up(blocks))
