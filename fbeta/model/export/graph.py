"""Writing ONNX nodes as if they were array expressions."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fbeta.errors import InputError
from fbeta.runtime.atomic import FileKind
from fbeta.runtime.checks import import_extra

#: An ONNX file begins with the version of its format, and then the name of its producer.
ONNX = FileKind("an exported model", lambda file: file.read(9)[2:] == b"\x12\x05fbeta")


def refusal(what: str) -> InputError:
    return InputError(f"{what} cannot be exported faithfully: serve this model with fbeta.load")


def _operator(kind: str, swapped: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    def apply(self: "Tensor", other: Any) -> "Tensor":
        operands = self, self.like(other)
        return self.graph.node(kind, operands[::-1] if swapped else operands, self.dtype)

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a `Graph`. Its operators and methods add nodes to the graph."""

    graph: "Graph"
    name: str
    dtype: Any

    __array_ufunc__ = None
    __add__, __radd__ = _operator("Add"), _operator("Add")
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul")
    __truediv__ = _operator("Div")
    __pow__ = _operator("Pow")
    __matmul__ = _operator("MatMul")

    def like(self, value: Any) -> "Tensor":
        """Make a constant of this type, unless the value is a tensor already."""
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Tensor":
        """Apply an operator whose operands and result are of this type."""
        return self.graph.node(kind, [self, *map(self.like, others)], self.dtype, **attributes)

    def by(self, kind: str, *whole: Any, **attributes: Any) -> "Tensor":
        """Apply an operator whose other operands are indices, axes or sizes."""
        given = [k if isinstance(k, Tensor) else self.graph.constant(k, np.int64) for k in whole]
        return self.graph.node(kind, [self, *given], self.dtype, **attributes)

    def test(self, kind: str, *others: Any) -> "Tensor":
        """Apply an operator whose result is boolean."""
        return self.graph.node(kind, [self, *map(self.like, others)], bool)

    def __getitem__(self, index: Any) -> "Tensor":
        return self.by("Gather", index)

    def to(self, dtype: Any) -> "Tensor":
        return self.graph.node("Cast", [self], dtype, to=self.graph.type_of(dtype))

    def sum(self, axis: int = 0, keep: bool = False) -> "Tensor":
        return self.by("ReduceSum", [axis], keepdims=int(keep))

    def argmax(self, axis: int = 0) -> "Tensor":
        return self.graph.node("ArgMax", [self], np.int64, axis=axis, keepdims=0)

    def nonzero(self) -> "Tensor":
        return self.graph.node("NonZero", [self], np.int64)

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.op("Max", low).op("Min", high)

    def replaced(self, where: "Tensor", value: Any) -> "Tensor":
        return self.graph.node("Where", [where, self.like(value), self], self.dtype)

    def column(self) -> "Tensor":
        return self.by("Reshape", [-1, 1])


def joined(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return parts[0].op("Concat", *parts[1:], axis=axis)


class Graph:
    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.nodes = list[Any]()
        self.constants = list[Any]()
        self.inputs = list[Any]()
        self.names = (f"fbeta/{number}" for number in itertools.count())

    def type_of(self, dtype: Any) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _info(self, tensor: Tensor, shape: Sequence[Any] | None) -> Any:
        return self.onnx.helper.make_tensor_value_info(
            tensor.name, self.type_of(tensor.dtype), shape
        )

    def input(self, name: str, dtype: Any) -> Tensor:
        """Declare an input. The two fits of a model may both declare the same one."""
        if (info := self._info(tensor := Tensor(self, name, dtype), ["n", 1])) not in self.inputs:
            self.inputs.append(info)
        return tensor

    def constant(self, value: Any, dtype: Any = float) -> Tensor:
        array = np.array(value, dtype, order="C")
        name = next(self.names)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return Tensor(self, name, dtype)

    def node(self, kind: str, inputs: Sequence[Tensor], dtype: Any, **attributes: Any) -> Tensor:
        given = [tensor.name for tensor in inputs]
        name = next(self.names)
        self.nodes.append(self.onnx.helper.make_node(kind, given, [name], **attributes))
        return Tensor(self, name, dtype)

    def words(self, texts: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
        """Split texts as ``str.split`` does. Return all words, each with its text's owner."""
        make_node = self.onnx.helper.make_node
        # StringSplit takes one delimiter, and onnxruntime's default is only the plain space.
        for space in filter(str.isspace, map(chr, range(ord("\N{IDEOGRAPHIC SPACE}") + 1))):
            names, delimiter = (next(self.names), next(self.names)), space.strip(" ")
            self.nodes.append(make_node("StringSplit", [texts.name], names, delimiter=delimiter))
            pieces = Tensor(self, names[0], object)
            filled = self.places(pieces, [""]).nonzero()
            texts, owners = pieces.by("GatherND", filled.op("Transpose")), owners[filled[0]]
        return texts, owners

    def places(self, keys: Tensor, listed: Sequence[Any]) -> Tensor:
        """Return each key's place among those ``listed``, or their count if it is not there."""
        given = {"keys_strings" if keys.dtype is object else "keys_int64s": listed}
        found = {"values_int64s": list(range(len(listed))), "default_int64": len(listed)}
        return self.node("LabelEncoder", [keys], np.int64, domain="ai.onnx.ml", **given, **found)

    def _subgraph(self, function: Callable[..., Tensor], *inputs: Tensor) -> Any:
        """Build the graph of a function from vectors to a vector."""
        outer, self.nodes = self.nodes, []
        ends = [self._info(one, [None]) for one in inputs], [self._info(function(*inputs), [None])]
        inner, self.nodes = self.nodes, outer
        return self.onnx.helper.make_graph(inner, "part", *ends)

    def when(self, condition: Tensor, function: Callable[[], Tensor], otherwise: Tensor) -> Tensor:
        """Return the function's result, which is computed only if the condition holds."""
        then, other = self._subgraph(function), self._subgraph(lambda: otherwise.op("Identity"))
        return self.node("If", [condition], otherwise.dtype, then_branch=then, else_branch=other)

    def each_row(self, X: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply a function row by row, since a batch's distances to all vectors may not fit."""
        body = self._subgraph(function, Tensor(self, next(self.names), X.dtype))
        # A scan needs at least one row, so an empty batch is padded.
        count = self.node("Shape", [X], np.int64, end=1)
        padded = X.by("Pad", (1 - count).op("Max", 0) * [0, 0, 1, 0])
        scanned = self.node("Scan", [padded], X.dtype, body=body, num_scan_inputs=1)
        return scanned.by("Slice", [0], count, [0])

    def serialised(
        self, outputs: dict[str, tuple[Tensor, Sequence[Any]]], version: str, facts: dict[str, Any]
    ) -> bytes:
        helper, ends = self.onnx.helper, []
        for name, (tensor, shape) in outputs.items():
            self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
            ends.append(self._info(Tensor(self, name, tensor.dtype), shape))
        model = helper.make_model(
            helper.make_graph(self.nodes, "fbeta", self.inputs, ends, self.constants),
            opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)],
            ir_version=9,
            producer_name="fbeta",
            producer_version=version,
        )
        helper.set_model_props(model, {name: json.dumps(fact) for name, fact in facts.items()})
        return bytes(model.SerializeToString())
