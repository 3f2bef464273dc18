"""Making an exported graph safe for PyTorch to deserialise and trace.

PyTorch evaluates a graph's sizes with SymPy, calls what its operators name, imports the modules
that its containers name, and pastes its names into Python. Each is checked here, or replaced.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any
from urllib.parse import quote

import torch
from torch._export.serde import schema, serialize
from torch._export.serde.union import _Union

from mountain_goat.files.errors import ContentError
from mountain_goat.torch import functions
from mountain_goat.torch.operators import grouped_mm_fallback

_OPERATORS = re.compile(
    r"""_operator\.(eq|ne|[lg][et]|neg|pos|abs|mul|add|sub|(floor|true)div|mod|pow|and_|or_|[lr]shift
    |getitem) | math\.(trunc|floor|ceil) | torch\._?sym_(not|int|float|ite|max|min|sqrt|sum)
    | torch\.ops\.higher_order\.(wrap_with_set_grad_enabled|wrap_with_autocast|cond|while_loop|scan
    |map_impl)""",
    re.VERBOSE,
)
_FUNCTIONS = re.compile(
    r"""Integer|Rational|Add|Mul|Max|Min|Abs|And|Or|Not|Equality|Unequality|(Strict)?(Less|Greater)Than
    |Piecewise|ExprCondPair|Where|Identity|(Python)?Mod|ModularIndexing|(Floor|Clean|Ceil)Div|RShift
    |(Float|Int)TrueDiv|(Ceil|Floor|Trunc|Round)ToInt|(Trunc)?ToFloat|RoundDecimal|FloatPow""",
    re.VERBOSE,
)
_ATOMS = re.compile(
    r"Symbol\('[a-z]+\d+'(, [a-z_]+=(True|False))*\)|true|false|-?\d+"
    r"|Float\('-?[\d.]+(e[+-]\d{1,3})?', precision=53\)"
)
_STAND_INS = {
    "torch.ops.transformers.grouped_mm_fallback.default": f"torch.ops.{grouped_mm_fallback}"
}
_PATHS = {"parameter_name", "buffer_name", "tensor_constant_name", "fqn"}
_NAMES = {"name", "as_name", "user_input_name", "forward_arg_names"}


def escaped(name: str) -> str:
    """A module's or a key's name, with %XX for what could end a string in Python, or reach
    into Python's own attributes."""
    name = "".join(c if c.isprintable() and c not in "\"'\\%{}" else quote(c) for c in name)
    return re.sub(r"(?<![^.])_(?=_\w+__(\.|$))", "%5F", name)


def vet(program: Any) -> None:
    """Change the parsed file in place, or refuse it."""
    module = program.graph_module
    module.metadata = {}
    unknown: dict[str, None] = {}
    for owner, field, value in _fields(program):
        if isinstance(owner, schema.CustomObjArgument):
            raise ContentError(f"{owner.name!r} is no tensor but a pickle, which could run code")
        if field == "target" and value in _STAND_INS:
            owner.target = _STAND_INS[value]
        elif field in ("target", "as_operator") and not _is_harmless(value):
            unknown[repr(value)] = None
        elif field in _NAMES:
            _require_names([value] if isinstance(value, str) else value or [])
        elif field in _PATHS:
            setattr(owner, field, escaped(value))
        elif field == "expr_str" and not _is_arithmetic(ast.parse(value, mode="eval").body):
            raise ContentError(f"a size is not plain arithmetic: {value[:200]!r}")
        elif field in ("in_spec", "out_spec"):
            version, tree = json.loads(value)
            tree = _plain(tree, module.treespec_namedtuple_fields)
            if field == "in_spec":
                _require_names(json.loads(tree["children_spec"][1]["context"]))
            setattr(owner, field, json.dumps([version, tree]))
        elif field == "metadata":
            owner.metadata = _metadata(value)
        elif isinstance(owner, schema.Device):
            owner.type, owner.index = "cpu", None
        if field == "target" and value.endswith(".wrap_with_autocast"):
            owner.inputs[0].arg = schema.Argument.create(as_string="cpu")
        if field == "target" and ".wrap_with_" in value and not owner.outputs:
            owner.outputs = [schema.Argument.create(as_none=True)]  # Or PyTorch cannot read it.
    if unknown:
        raise ContentError(f"it calls what is not a tensor operation of ATen: {', '.join(unknown)}")


def _fields(part: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each field of each record. The parser leaves it to us to keep text out of numbers."""
    if isinstance(part, list | dict):
        for item in part.values() if isinstance(part, dict) else part:
            yield from _fields(item)
    elif is_dataclass(part):
        for field in fields(part):
            if not isinstance(part, _Union) or field.name == part.type:
                value = getattr(part, field.name)
                if _has_text(value) and not re.search(r"\bstr\b", str(field.type)):
                    raise ContentError(f"it has text for the {field.name} of something")
                yield part, field.name, value
                yield from _fields(value)


def _has_text(value: Any) -> bool:
    return any(map(_has_text, value)) if isinstance(value, list) else isinstance(value, str)


def _require_names(names: list[str]) -> None:
    for name in names:
        if name and not name.isidentifier():
            raise ContentError(f"{name!r} cannot be the name of a value or an argument")


def _is_harmless(target: str) -> bool:
    if not (found := re.fullmatch(r"torch\.ops\.(aten|prims)\.(\w+)\.(\w+)", target)):
        return bool(_OPERATORS.fullmatch(target))
    space, name, overload = found.groups()
    # TorchScript's own operators, such as `save`, share the namespace but not the dispatcher.
    full = f"{space}::{name}.{overload}".removesuffix(".default")
    return torch._C._dispatch_has_kernel(full) and name not in ("from_file", "_print")


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether this is SymPy's `srepr` of a size. A power of numbers alone could take for ever."""
    if _ATOMS.fullmatch(ast.unparse(node)):
        return True
    match node:
        case ast.Call(ast.Name("Pow" | "PowByNatural"), [base, power], []):
            is_small = re.fullmatch(r"Integer\(-?\d\)", ast.unparse(power))
            return bool(is_small) and "Pow" not in ast.unparse(base) and _is_arithmetic(base)
        case ast.Call(ast.Name(name), arguments, []):
            return bool(_FUNCTIONS.fullmatch(name)) and all(map(_is_arithmetic, arguments))
    return False


def _plain(tree: dict[str, Any], named_tuples: dict[str, Any]) -> dict[str, Any]:
    """A container whose items have names becomes a dict, and any other but a list a tuple."""
    kind, context = tree["type"], tree["context"]
    children = [_plain(x, named_tuples) for x in tree["children_spec"]]
    if kind is None:
        return {"type": None, "context": None, "children_spec": []}
    if kind == "collections.namedtuple":
        keys = named_tuples[context].field_names if context in named_tuples else None
    elif kind == "collections.defaultdict":
        keys = context["dict_context"]
    else:
        keys = json.loads(context) if isinstance(context, str) and context[:1] == "[" else context
    match keys:
        case [list() as present, list()] if kind != "builtins.dict":  # A dataclass's.
            keys = present
    if isinstance(keys, list) and len(keys) == len(children):
        keys = [x["name"] if isinstance(x, dict) else x for x in keys]  # An enum's member.
        kind, keys = "builtins.dict", [x if isinstance(x, int) else escaped(str(x)) for x in keys]
    else:
        kind, keys = kind if kind == "builtins.list" else "builtins.tuple", None
    return {"type": kind, "context": json.dumps(keys), "children_spec": children}


def _metadata(metadata: dict[str, str]) -> dict[str, str]:
    """Of a node's metadata, only what it lies in. Commas in modules' names garble that."""
    entries = escaped(metadata.get("nn_module_stack", "")).split(serialize.ST_DELIMITER)
    kept = (x for x in entries if re.fullmatch(r"[^,]*,[^,]*,[^,]*", x) and _is_balanced(x))
    return {
        "nn_module_stack": serialize.ST_DELIMITER.join(kept),
        "custom": json.dumps(functions.mark(metadata, entries)),
    }


def _is_balanced(entry: str) -> bool:
    return all(sum(map(x.count, "[(")) == sum(map(x.count, ")]")) for x in entry.split(","))
