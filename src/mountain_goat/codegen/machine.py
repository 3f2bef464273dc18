"""LLVM itself: from its text to machine code."""

from __future__ import annotations

from typing import Any

from llvmlite import binding as llvm

from mountain_goat.codegen.target import Target


def llvm_version() -> str:
    return ".".join(map(str, llvm.llvm_version_info))


def target_machine(target: Target, fast_compile: bool = False) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=0 if fast_compile else 2, reloc="pic", codemodel="default"
    )


def _optimised(text: str, target: Target, fast_compile: bool = False) -> tuple[Any, Any]:
    """Run only SROA and CFG simplification. The generator has vectorised and hoisted already, so
    LLVM's own pipelines would take four times as long for the same speed."""
    backend = target_machine(target, fast_compile)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(backend.target_data)
    module.verify()  # LLVM aborts the process on malformed IR, where this raises.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(backend, llvm.create_pipeline_tuning_options()))
    return backend, module


def object_code(text: str, target: Target, fast_compile: bool = False) -> bytes:
    backend, module = _optimised(text, target, fast_compile)
    return bytes(backend.emit_object(module))


def assembly(text: str, target: Target) -> str:
    backend, module = _optimised(text, target)
    return str(backend.emit_assembly(module))
