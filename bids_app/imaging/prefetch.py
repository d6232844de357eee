"""A hint to the processor, for kernels that read memory in an order that it cannot foresee."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """In a kernel, ask for `array[index]` to be brought into the cache. That is a mere hint, so any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, arguments[1:]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        to_read, locality, is_data = map(cgutils.int32_t, (0, 2, 1))
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(hint, [address, to_read, locality, is_data])

    return numba.void(array, index), emit


prefetch: Any = intrinsic(_prefetch)
