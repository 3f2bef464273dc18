"""The runner and the kernels of any number of functions, as one object."""

from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import binding as llvm

from mountain_goat.codegen.builder import Module
from mountain_goat.codegen.cpu.runner import Runner, runner_module
from mountain_goat.codegen.machine import object_code
from mountain_goat.codegen.target import Target
from mountain_goat.runtime import cache


def entry_point(owner: str, name: str) -> str:
    """The symbol of an entry point. With its dots, it can be no C function's."""
    return f"mg.{owner}.{name}"


def link(owner: str, modules: Sequence[Module], target: Target, runner: type[Runner]) -> bytes:
    """The entry points are `run`, `stop_pool`, and `prepare0` onwards. All else is internal."""
    texts = [str(module) for module in (runner_module(target, runner), *modules)]
    key = cache.key("linked", owner, texts, target)
    code: bytes | None = cache.fetch(key)
    if code is None:
        whole = _internalised(texts[0], owner, {"mg.run": "run", "mg.stop_pool": "stop_pool"})
        for number, text in enumerate(texts[1:]):
            whole.link_in(_internalised(text, owner, {"mg.prepare": f"prepare{number}"}))
        code = object_code(str(whole), target)
        cache.keep(key, code)
    return code


def _internalised(text: str, owner: str, entries: Mapping[str, str]) -> Any:
    module = llvm.parse_assembly(text)
    for function in module.functions:
        if function.name in entries:
            function.name = entry_point(owner, entries[function.name])
            function.visibility = "hidden"
        elif not function.is_declaration:
            function.linkage = "internal"
    return module
