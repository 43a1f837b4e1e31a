"""SIMD vectors of floats, for jitted loops whose sums must stay in vector registers.

numba vectorises only an innermost loop, stores its sums after every pass, and uses half the width
of AVX-512. LLVM splits these vectors to suit any processor. Arrays must be contiguous. An index
counts through the flattened array, and is never checked.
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
#: The lanes of a float32 vector, which fills two AVX-512 or AVX2 registers, or four smaller ones.
WIDTH = 32 if "+avx512f" in _FEATURES.split(",") else 16
#: The lanes of a float64 vector. AVX-512 has enough registers to give it four.
WIDTH64 = 32 if WIDTH == 32 else 8


class Lanes(types.Type):
    """numba's type for a vector of float32 or float64."""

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


def _repeat(builder: Any, element: Any, value: Any) -> Any:
    zeros = ir.Constant(vector := Lanes(element).vector, None)
    first = builder.insert_element(zeros, value, cgutils.int32_t(0))
    everywhere = ir.Constant(ir.VectorType(cgutils.int32_t, vector.count), None)
    return builder.shuffle_vector(first, zeros, everywhere)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at ``index``."""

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
    """Start to bring an entry of an array of any type into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        # The flags ask for a read of data that is kept in every level of the cache.
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(array, types.intp), generate


@intrinsic
def full(_: Any, value: Any) -> Any:
    """A vector with ``value`` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, value, arguments[0])

    return Lanes(value)(value), generate


@intrinsic
def broadcast(_: Any, array: Any, index: Any) -> Any:
    """A vector with the entry at ``index`` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return _repeat(builder, array.dtype, builder.load(builder.gep(data, [arguments[1]])))

    return Lanes(array.dtype)(array, types.intp), generate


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
    """The absolute value of each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, bits = value.vector, value.element.bitwidth
        name = f"llvm.fabs.v{vector.count}f{bits}"
        fabs = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector]), name
        )
        return builder.call(fabs, arguments)

    return value(value), generate


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=["contract"])

        return a(a, a), generate

    overload(symbol, strict=False)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) and a == b else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
