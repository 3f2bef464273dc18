"""The machine that code is made for, and LLVM itself."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding as llvm

_LEVELS = {"x86-64-v4": "+avx512f,+avx2,+avx,+fma", "x86-64-v3": "+avx2,+avx,+fma"}


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str = ""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in (self.features or _LEVELS.get(self.cpu, "")).split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32


GPU = Machine("nvptx64-nvidia-cuda", "sm_75", "+ptx70")
"""The driver compiles this PTX for whichever later GPU it finds."""


@cache
def host() -> Machine:
    return Machine(
        llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )


def llvm_version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


def target_machine(machine: Machine, hasty: bool = False) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.features, opt=0 if hasty else 2, reloc="pic", codemodel="default"
    )


def _optimised(text: str, machine: Machine, hasty: bool = False) -> tuple[Any, Any]:
    """The generator has vectorised and hoisted already: LLVM's own pipelines would take four
    times as long, and give the same speed."""
    target = target_machine(machine, hasty)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(target.target_data)
    module.verify()  # LLVM aborts the process on malformed IR, where this raises.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return target, module


def object_code(text: str, machine: Machine, hasty: bool = False) -> bytes:
    target, module = _optimised(text, machine, hasty)
    return bytes(target.emit_object(module))


def assembly(text: str, machine: Machine) -> str:
    target, module = _optimised(text, machine)
    return str(target.emit_assembly(module))
