"""The LLVM instructions of the functions in `intrinsics`."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import boolean, float64, intp, types, void
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from sklar.numerics.jit.intrinsics import VECTOR_SIZE, add_vector, evaluate_polynomial, select, sum_quadrature
from sklar.numerics.jit.registry import Formula


@cache
def register_intrinsics() -> None:
    """Tell numba the signature and the code generator of each intrinsic."""
    _register(select, _emit_select, lambda condition, if_true, if_false: float64(boolean, float64, float64))
    _register(evaluate_polynomial, _emit_polynomial, lambda x, coefficients: float64(float64, coefficients))
    _register(sum_quadrature, _emit_quadrature, lambda callee, rule, others: float64(callee, rule, others))
    _register(add_vector, _emit_vector_sum, lambda target, i, source, j: void(target, intp, source, intp))


def _register(function: Formula, emit_code: Formula, get_signature: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: get_signature)
    lower_builtin(function, types.VarArg(types.Any))(emit_code)


def _emit_select(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.select(*values)


def _emit_polynomial(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Apply Horner's scheme to the even and the odd terms, which spills fewer registers than Estrin's scheme."""

    def emit_horner(point: Any, terms: list[Any]) -> Any:
        total, flags = terms[-1], ["contract"]
        for term in terms[-2::-1]:
            total = builder.fadd(term, builder.fmul(total, point, flags=flags), flags=flags)
        return total

    square, terms = builder.fmul(values[0], values[0]), cgutils.unpack_tuple(builder, values[1])
    return emit_horner(values[0], [emit_horner(square, part) for part in (terms[::2], terms[1::2]) if part])


def _emit_quadrature(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    integrand, _, arguments = signature.args
    call_type = integrand.get_call_type(context.typing_context, (float64, *arguments), {})
    emit_call = context.get_function(integrand, call_type)
    total, scalars = ir.DoubleType()(0), cgutils.unpack_tuple(builder, values[2])
    for pair in cgutils.unpack_tuple(builder, values[1]):
        node, weight = cgutils.unpack_tuple(builder, pair)
        total = builder.fadd(total, builder.fmul(weight, emit_call(builder, [node, *scalars])))
    return total


def _emit_vector_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    target, _, source, _ = signature.args
    vector_type = ir.VectorType(context.get_data_type(target.dtype), VECTOR_SIZE)
    pointers = [
        builder.bitcast(
            builder.gep(context.make_array(array_type)(context, builder, array).data, [start]),
            vector_type.as_pointer(),
        )
        for array_type, array, start in ((target, *values[:2]), (source, *values[2:]))
    ]
    terms = [builder.load(pointer, align=1, typ=vector_type) for pointer in pointers]
    builder.store(builder.add(*terms), pointers[0], align=1)
    return context.get_dummy_value()
