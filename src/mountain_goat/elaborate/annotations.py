"""From a type as it is written to the pattern that it stands for."""

from mountain_goat.diagnostics import counted, did_you_mean
from mountain_goat.elaborate import coerce, expressions
from mountain_goat.elaborate.context import Context
from mountain_goat.elaborate.names import unless_failed
from mountain_goat.elaborate.patterns import Pattern, TensorPattern
from mountain_goat.elaborate.values import NamedType, Namespace, Scope
from mountain_goat.ir import sizes
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.types import BOOL, INT
from mountain_goat.syntax import tree

_ELEMENTS = {"tensor": None, "int": INT, "bool": BOOL}


def resolve(context: Context, node: tree.Type, scope: Scope) -> Pattern:
    context.at(node.span)
    context.spend()
    match node:
        case tree.TupleType():
            return tuple(resolve(context, item, scope) for item in node.items)
        case tree.RecordType():
            return {name: resolve(context, item, scope) for name, item in node.fields.items()}
        case tree.RepeatedType():
            return tuple(
                resolve(context, node.item, inner)
                for inner in expressions.rounds(context, node, scope)
            )
    if alias := _alias(context, node.name, scope):
        return _instance(context, alias, node, scope)
    has_dots = bool(node.sizes) and isinstance(node.sizes[0], tree.Dots)
    extents = tuple(_size(context, size, scope) for size in node.sizes[has_dots:])
    coerce.bounded(context, tuple(size or 1 for size in extents))
    return TensorPattern(_ELEMENTS[node.name.name] or context.real, extents, has_dots, node.span)


def _alias(context: Context, node: tree.Name | tree.Field, scope: Scope) -> NamedType | None:
    if isinstance(node, tree.Field):
        module = expressions.evaluate(context, node.base, scope)
        scope = module.scope if isinstance(module, Namespace) else Scope()
    alias = scope.type_named(node.name)
    if alias or (isinstance(node, tree.Name) and node.name in _ELEMENTS):
        return alias
    unless_failed(scope.capture([node.name]).functions.get(node.name))
    known = [*_ELEMENTS, *(name for outer in scope.outward() for name in outer.types)]
    help = did_you_mean(node.name, known) or "the types are tensor (of reals), int and bool"
    raise context.error(f"unknown type '{node.name}'", help)


def _instance(context: Context, alias: NamedType, node: tree.NamedType, scope: Scope) -> Pattern:
    names = alias.definition.parameters
    if len(node.sizes) != len(names):
        wanted = counted(len(names), "size")
        raise context.error(f"{alias.definition.name} takes {wanted}, got {len(node.sizes)}")
    inner = Scope(alias.scope)
    for name, given in zip(names, node.sizes):
        size = _size(context, given, scope)
        if size is None:
            raise context.error(f"{alias.definition.name} cannot take ? as a size", "name the size")
        inner.bind(name, context.builder.size(size))
    return resolve(context, alias.definition.type, inner)


def _size(
    context: Context, node: tree.Expression | tree.Unknown | tree.Dots, scope: Scope
) -> Size | None:
    if isinstance(node, tree.Unknown):
        return sizes.dynamic(_size(context, node.name, scope) or 0) if node.name else None
    if isinstance(node, tree.Dots):
        context.at(node.span)
        raise context.error("... stands for the leading axes of a tensor, so it must come first")
    meaning = expressions.evaluate(context, node, scope)
    context.at(node.span)
    return coerce.shape(context, [meaning])[0]
