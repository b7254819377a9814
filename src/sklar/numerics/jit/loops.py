"""Code generation for loops that apply a scalar formula to arrays.

The loop is emitted as LLVM IR, over whole blocks of elements. A formula is one long dependency chain,
which several registers at once run about twice as fast. Without a remainder, LLVM also compiles the formula just once.
"""

import inspect
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from sklar.numerics.jit.dispatchers import create_cached_dispatcher
from sklar.numerics.jit.fingerprint import compute_fingerprint
from sklar.numerics.jit.pipeline import LoopCompiler
from sklar.numerics.jit.registry import FORMULA_OPTIONS, Formula

_COLUMN_TYPE = numba.types.Array(numba.float64, 1, "C", readonly=True)
_FLOAT_SIZE = 8
_BLOCK_SIZE = 16
_SCALAR_HINTS = {"vectorize.width": 1, "interleave.count": 1, "unroll.count": 1}


def build_loop(formula: Formula, layout: str) -> Formula:
    """Load or compile the machine code of `compile_loop`."""
    body = _build_loop_intrinsic(formula, layout)
    loop = types.FunctionType(_run_loop.__code__, {**globals(), "run_body": body})
    # This keeps the linker's symbols distinct.
    loop.__qualname__ = f"{formula.__name__}.{layout}.{compute_fingerprint(formula)}"
    arguments = numba.types.Tuple([numba.float64 if letter == "s" else _COLUMN_TYPE for letter in layout])
    dispatcher = create_cached_dispatcher(loop, pipeline_class=LoopCompiler, **FORMULA_OPTIONS)
    return dispatcher.compile((numba.float64[::1], arguments))


def _run_loop(out: Any, arguments: Any) -> bool:
    return run_body(out, arguments)  # type: ignore[name-defined]  # noqa: F821


def _build_loop_intrinsic(formula: Formula, layout: str) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def get_array(value: Any) -> Any:
            return context.make_array(_COLUMN_TYPE)(context, builder, value)

        out, any_nan = get_array(values[0]), cgutils.alloca_once_value(builder, cgutils.false_bit)
        size, block_size = out.nitems, out.nitems.type(_BLOCK_SIZE)
        with builder.if_then(builder.icmp_signed(">", size, size.type(0))):
            is_short = builder.icmp_signed("<", size, block_size)
            sources = [
                value if letter == "s" else _pad_short_array(builder, get_array(value), is_short, letter)
                for letter, value in zip(layout, cgutils.unpack_tuple(builder, values[1]), strict=True)
            ]
            target = builder.select(
                is_short, cgutils.alloca_once(builder, ir.DoubleType(), _BLOCK_SIZE), out.data
            )
            last_start = builder.select(is_short, size.type(0), builder.sub(size, block_size))
            block_count = builder.udiv(builder.add(size, size.type(_BLOCK_SIZE - 1)), block_size)
            with _emit_loop(builder, block_count, _SCALAR_HINTS) as block:
                # The last block overlaps the one before it.
                start = _emit_minimum(builder, builder.mul(block, block_size), last_start)
                with _emit_loop(builder, block_size, _select_vector_hints(context, formula)) as lane:
                    index = builder.add(start, lane, flags=["nsw"])
                    result = _emit_call(context, builder, formula, _load_row(builder, layout, sources, index))
                    store = builder.store(result, builder.gep(target, [index], inbounds=True))
                    store.set_metadata("alias.scope", _get_output_scope(builder.module))
                    if "p" in layout:
                        is_nan = builder.fcmp_unordered("uno", result, result)
                        builder.store(builder.or_(builder.load(any_nan), is_nan), any_nan)
            with builder.if_then(is_short):
                cgutils.raw_memcpy(builder, out.data, target, size, _FLOAT_SIZE)
        return builder.load(any_nan)

    return intrinsic(lambda typing_context, out, arguments: (numba.boolean(out, arguments), emit_code))


def _select_vector_hints(context: Any, formula: Formula) -> dict[str, int]:
    """Request four interleaved vectors, or one as wide as the block, which makes LLVM use AVX-512's full registers.

    Interleaving is a little faster on other processors, but LLVM's compile time is then exponential in any
    loop-invariant work under a branch. The library's formulas avoid that with `select`; a user's may not.
    """
    _, _, features = context.codegen().magic_tuple()
    if "+avx512f" in features or compute_fingerprint(formula) is None:
        return _SCALAR_HINTS | {"vectorize.width": _BLOCK_SIZE}
    return {"interleave.count": 4, "unroll.count": 1}


def _pad_short_array(builder: Any, array: Any, is_short: Any, letter: str) -> Any:
    """Return the data of `array`, or if it `is_short`, a buffer that repeats it to fill one block."""
    length = array.nitems.type(_BLOCK_SIZE * (2 if letter == "p" else 1))
    buffer = cgutils.alloca_once(builder, ir.DoubleType(), length.constant)
    with builder.if_then(is_short):
        cgutils.raw_memcpy(builder, buffer, array.data, array.nitems, _FLOAT_SIZE)
        with _emit_loop(builder, builder.sub(length, array.nitems), _SCALAR_HINTS) as index:
            value = builder.load(builder.gep(buffer, [index]))
            builder.store(value, builder.gep(buffer, [builder.add(index, array.nitems)]))
    return builder.select(is_short, buffer, array.data)


def _load_row(builder: Any, layout: str, sources: list[Any], index: Any) -> list[Any]:
    """Return the formula's arguments at `index`."""
    row, pair_start = [], builder.add(index, index, flags=["nsw"])
    offsets = {"v": [index], "p": [pair_start, builder.add(pair_start, index.type(1), flags=["nsw"])]}
    for letter, source in zip(layout, sources, strict=True):
        if letter == "s":
            row.append(source)
        for offset in offsets.get(letter, ()):
            row.append(builder.load(builder.gep(source, [offset], inbounds=True)))
            row[-1].set_metadata("noalias", _get_output_scope(builder.module))
    return row


def _get_output_scope(module: ir.Module) -> ir.MDValue:
    """Return the alias scope that tells LLVM that the output overlaps no input."""
    return module.add_metadata([module.add_metadata(["output", module.add_metadata(["loop"])])])


def _emit_minimum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.icmp_signed("<", x, y), x, y)


def _emit_call(context: Any, builder: Any, formula: Formula, scalars: list[Any]) -> Any:
    function_type = context.typing_context.resolve_value_type(formula)
    signature = function_type.get_call_type(context.typing_context, (numba.float64,) * len(scalars), {})
    named_count = inspect.unwrap(formula).__code__.co_argcount
    variadic = [context.make_tuple(builder, t, scalars[named_count:]) for t in signature.args[named_count:]]
    result = context.get_function(function_type, signature)(builder, scalars[:named_count] + variadic)
    return context.cast(builder, result, signature.return_type, numba.float64)


@contextmanager
def _emit_loop(builder: Any, count: Any, hints: dict[str, int]) -> Iterator[Any]:
    """Yield the index of a loop with `count` iterations and these `llvm.loop` hints."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        last_block = builder.basic_block
    module = builder.module
    operands = [module.add_metadata([f"llvm.loop.{name}", ir.IntType(32)(n)]) for name, n in hints.items()]
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, *operands)  # a loop identifier refers to itself
    last_block.terminator.set_metadata("llvm.loop", node)
