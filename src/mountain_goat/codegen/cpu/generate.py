"""From kernels to code for the CPU."""

from collections.abc import Callable
from functools import partial

from mountain_goat.codegen.blocks import narrow_block, repack_block, widen_block
from mountain_goat.codegen.bodies import Body, LaunchInfo
from mountain_goat.codegen.builder import Function, Module
from mountain_goat.codegen.cpu.columns import emit_columns
from mountain_goat.codegen.cpu.crosswise import crosswise_accesses, emit_crosswise, lengthwise
from mountain_goat.codegen.cpu.products import emit_product
from mountain_goat.codegen.cpu.quantising import emit_blocks, emit_interleave
from mountain_goat.codegen.cpu.rows import emit_rows
from mountain_goat.codegen.cpu.scans import emit_argsort, emit_cumsum, emit_sort
from mountain_goat.codegen.cpu.zeroing import emit_zeroing, is_zeroing
from mountain_goat.codegen.frames import KERNEL_PARAMETERS, Slots
from mountain_goat.codegen.layout import Emit
from mountain_goat.ir.sizes import varying_in
from mountain_goat.schedule.kernels import Form, Kernel

EMITTERS: dict[Form, Callable[[Body], LaunchInfo]] = {
    Form.ROWS: emit_rows,
    Form.SCATTER: emit_rows,
    Form.COLUMNS: emit_columns,
    Form.PRODUCT: emit_product,
    Form.CUMSUM: emit_cumsum,
    Form.ARGSORT: emit_argsort,
    Form.SORT: emit_sort,
    Form.NARROW: partial(emit_blocks, narrow_block),
    Form.WIDEN: partial(emit_blocks, widen_block),
    Form.REPACK: partial(emit_blocks, repack_block),
    Form.INTERLEAVE: emit_interleave,
}


def emitter(module: Module, optimise: bool) -> Emit:
    def emit(number: int, kernel: Kernel, slots: Slots) -> tuple[Function, LaunchInfo]:
        code = module.function(f"kernel{number}.{kernel.form}", None, KERNEL_PARAMETERS)
        body = Body(code, lengthwise(kernel) if optimise else kernel, slots, optimise)
        if optimise and (crosswise := crosswise_accesses(body.kernel)):
            demands = emit_crosswise(body, *crosswise)
        else:
            demands = (emit_zeroing if is_zeroing(body) else EMITTERS[kernel.form])(body)
        if varying_in([demands.units]):
            body.rescale(demands.units)
        return code, demands

    return emit
