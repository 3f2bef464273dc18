"""The dialect as xDSL registers, parses and prints it."""

import io

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.ir import Dialect
from xdsl.parser import Parser
from xdsl.printer import Printer

from mountain_goat.ir.control_ops import CONTROL_OPS, Function
from mountain_goat.ir.operation import SizeAttr
from mountain_goat.ir.tensor_ops import TENSOR_OPS

MG = Dialect("mg", [*TENSOR_OPS, *CONTROL_OPS], [SizeAttr])


def parse_module(text: str, name: str) -> ModuleOp:
    context = Context()
    context.load_dialect(Builtin)
    context.load_dialect(MG)
    return Parser(context, text, name).parse_module()


def module_text(functions: list[Function], generic: bool = False) -> str:
    for function in functions:
        if function.parent:
            function.parent.detach_op(function)
    stream = io.StringIO()
    Printer(stream, print_generic_format=generic).print_op(ModuleOp([*functions]))
    return stream.getvalue() + "\n"
