"""What a thread knows of the grid, and how the threads of a block work together."""

from __future__ import annotations

from collections.abc import Iterator

from mountain_goat.codegen import memory
from mountain_goat.codegen.abi import BLOCK_THREADS
from mountain_goat.codegen.accumulators import Accumulator
from mountain_goat.codegen.bodies import Body
from mountain_goat.codegen.builder import Function, Index, Value
from mountain_goat.codegen.llvm_types import I32, I64, PTR, LlvmType
from mountain_goat.codegen.memory import ONE
from mountain_goat.schedule.kernels import Fold, Reduction


def thread(code: Function) -> Value:
    return code.call("llvm.nvvm.read.ptx.sreg.tid.x", I32).cast("zext", "i64")


def block(code: Function) -> Value:
    return code.call("llvm.nvvm.read.ptx.sreg.ctaid.x", I32).cast("zext", "i64")


def barrier(code: Function) -> None:
    """Every thread of the block must reach it."""
    code.invoke("llvm.nvvm.barrier.cta.sync.aligned.all", code.constant(I32, 0))


def shared(code: Function, type: LlvmType, count: int, label: str = "") -> Value:
    """Within a kernel, one label is one array."""
    name = f"@{code.name}_shared{label or len(code.globals)}"
    array = f"{name} = internal addrspace(3) global [{count} x {type}] undef, align 16"
    if array not in code.globals:
        code.globals.append(array)
    return code.emit(PTR, f"addrspacecast ptr addrspace(3) {name} to ptr")


def one_each(code: Function, count: Index) -> Iterator[Value]:
    """Iterate over this to give each of `count` pieces of work a thread of its own."""
    index = block(code) * BLOCK_THREADS + thread(code)
    with code.when(index < count):
        yield index


def pooled(
    body: Body, reduction: Reduction, mine: Value, first: Index, step: int, count: int
) -> Value:
    """Combine the partial results of `count` threads, `step` apart, for each of them to have."""
    if count == 1:
        return mine
    code = body.code
    # A kernel has only 48 kB of shared memory, so its reductions take turns with one array.
    known = len(code.globals)
    partials = shared(code, I64, BLOCK_THREADS, "_partials")
    if len(code.globals) == known:
        barrier(code)  # A teammate may still be reading the last reduction's.
    memory.store(partials, mine, thread(code), 1, ONE)
    barrier(code)
    kind = Fold.SUM if reduction.kind is Fold.DOT else reduction.kind
    total = Accumulator(body, Reduction(reduction.element, kind), 1, count)
    for member in code.loop(0, count):
        total.add([memory.load(partials, mine.type, first + member * step, 1, ONE)], ONE)
    return total.by_lane()
