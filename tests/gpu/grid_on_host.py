"""A GPU module's own LLVM IR, compiled for this machine and run over its grid.

Only the GPU's intrinsics are replaced. Blocks run one after another, so a global stands in for
shared memory. A kernel with barriers gets a real thread for each thread of the block; in one
without, they take turns, last first.
"""

import ctypes
import re

from mountain_goat.codegen import machine
from mountain_goat.codegen.abi import BLOCK_THREADS
from mountain_goat.codegen.builder import Module
from mountain_goat.codegen.llvm_types import I32, I64, PTR
from mountain_goat.codegen.target import host
from mountain_goat.runtime.native import _load

_REPLACEMENTS = {
    r"declare .*@llvm\.nvvm\..*": "",
    r"ptx_kernel (void @\w+\(.*?)\)": r"\1, i64 %thread, i64 %block, ptr %barrier)",
    r"call +i32 @llvm\.nvvm\.read\.ptx\.sreg\.tid\.x\(\)": "trunc i64 %thread to i32",
    r"call +i32 @llvm\.nvvm\.read\.ptx\.sreg\.ctaid\.x\(\)": "trunc i64 %block to i32",
    r"call +void @llvm\.nvvm\.barrier\..*": "call i32 @pthread_barrier_wait(ptr %barrier)",
    r"addrspacecast ptr addrspace\(3\) (\S+) to ptr": r"getelementptr i8, ptr \1, i64 0",
    r"addrspace\(3\) ": "",
}
_Launcher = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_BARRIER_WORDS = 16


def _launchers() -> str:
    """Each takes a job: the kernel, its two parameters, the blocks, a counter and a barrier."""
    module = Module(host())

    def run(code, job, thread, block):
        parameters = job.at(1).load(PTR), job.at(2).load(PTR)
        code.invoke(job.load(PTR), *parameters, thread, block, job.at(5))

    code = module.function("in_turn", None, (PTR,))
    [job] = code.arguments
    for flat in code.loop(0, job.at(3).load() * BLOCK_THREADS):
        backward = job.at(3).load() * BLOCK_THREADS - 1 - flat
        run(code, job, backward % BLOCK_THREADS, backward // BLOCK_THREADS)
    code.leave()

    code = module.function("one_thread", None, (PTR,))
    [job] = code.arguments
    me = code.emit(I64, f"atomicrmw add {job.at(4)}, i64 1 seq_cst")
    for block in code.loop(0, job.at(3).load()):
        run(code, job, me, block)
        code.call("pthread_barrier_wait", I32, job.at(5))
    code.leave()

    code = module.function("together", None, (PTR,))
    [job], null, handles = code.arguments, code.constant(PTR, 0), code.stack(I64, BLOCK_THREADS)
    code.call("pthread_barrier_init", I32, job.at(5), null, code.constant(I32, BLOCK_THREADS))
    for i in code.loop(0, BLOCK_THREADS):
        code.call("pthread_create", I32, handles.at(i), null, code.address_of("one_thread"), job)
    for i in code.loop(0, BLOCK_THREADS):
        code.call("pthread_join", I32, handles.at(i).load(), null)
    code.leave()
    return str(module)


class HostGrid:
    def __init__(self, text: str) -> None:
        bodies = re.findall(r"ptx_kernel void @(\w+)\((.*?)\n}", text, re.DOTALL)
        self._with_barriers = {name for name, body in bodies if "nvvm.barrier" in body}
        for pattern, replacement in _REPLACEMENTS.items():
            text = re.sub(pattern, replacement, text)
        text += "declare i32 @pthread_barrier_wait(ptr) nonlazybind\n"
        self._engine = _load([machine.object_code(x, host(), True) for x in (text, _launchers())])

    def launch(self, name: str, blocks: int, parameters: tuple[int, int]) -> None:
        address = self._engine.get_function_address
        job = (ctypes.c_uint64 * (5 + _BARRIER_WORDS))(address(name), *parameters, blocks)
        _Launcher(address("together" if name in self._with_barriers else "in_turn"))(job)
