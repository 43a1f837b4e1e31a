"""Several floats as one, for jitted loops whose sums must stay in vector registers.

numba vectorises only an innermost loop, stores its sums after every pass, and uses half the width
of AVX-512. LLVM splits these vectors to suit any processor. Nothing here checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
#: The float32 values in two registers of AVX-512 or AVX2, or in four smaller ones.
WIDTH = 32 if "+avx512f" in _FEATURES.split(",") else 16
#: Likewise for float64, of which AVX-512 has registers enough for twice as many.
WIDTH64 = 32 if WIDTH == 32 else 8


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        super().__init__(f"Lanes({element})")
        self.element = element

    @property
    def vector(self) -> Any:
        single = self.element == types.float32
        return ir.VectorType(*((ir.FloatType(), WIDTH) if single else (ir.DoubleType(), WIDTH64)))


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.vector)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), Lanes(kind.dtype).vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The values from a flat ``index`` of a contiguous array on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an entry of a contiguous array of any type into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        # To be read, kept in every level of the cache, and as data.
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, types.intp), generate


def _full(element: Any) -> Any:
    @intrinsic
    def full(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            zeros = ir.Constant(vector := Lanes(element).vector, None)
            first = builder.insert_element(zeros, arguments[0], ir.IntType(32)(0))
            everywhere = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)
            return builder.shuffle_vector(first, zeros, everywhere)

        return Lanes(element)(element), generate

    return full


#: One value in every lane.
full, full64 = _full(types.float32), _full(types.float64)


def _where(comparison: str) -> Any:
    @intrinsic
    def where(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments[:2]), *arguments[2:])

        return a(a, a, a, a), generate

    return where


#: ``then`` in the lanes where a > b (or a != b), and ``otherwise`` in the rest.
where_greater, where_unequal = _where(">"), _where("!=")


@intrinsic
def magnitude(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, bits = value.vector, value.element.bitwidth
        name = f"llvm.fabs.v{vector.count}f{bits}"
        fabs = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), name
        )
        return builder.call(fabs, arguments)

    return value(value), generate


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return a(a, a), generate

    overload(symbol, strict=False)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) and a == b else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
