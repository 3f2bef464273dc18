"""The bodies of a library's functions, which hand their arguments to `runtime/c/library.c`."""

from __future__ import annotations

from collections.abc import Sequence

from mountain_goat.ir import sizes
from mountain_goat.ir.types import Type
from mountain_goat.schedule.narrow import grid_of
from mountain_goat.shipping.declarations import Declarations, Entry
from mountain_goat.shipping.descriptions import Description
from mountain_goat.shipping.literals import braces, listed, string, whole
from mountain_goat.shipping.signatures import buffers

CONTEXT_FUNCTIONS = """
{0}context *{0}create(void) {{ return (void *)create_context(&library); }}
void {0}destroy({0}context *context) {{ destroy_context((void *)context); }}
const char *{0}message(const {0}context *context) {{
    return context_message((const void *)context);
}}
mg_status {0}set_param({0}context *context, const char *name, const char *value) {{
    return set_context_param((void *)context, name, value);
}}
mg_status {0}set_threads({0}context *context, int count) {{
    return set_context_threads((void *)context, count);
}}
"""


def export_table(
    description: Description, table: str, tensors: Sequence[tuple[str, Type]], **fields: object
) -> str:
    """An `Export` of `runtime/c/library.c`, with the function that finds its buffers' extents."""
    stored = [(name, *_stored(type, bool(description.chip))) for name, type in tensors]
    extents = [_size(description, sizes.bound_of(size)) for *_, shape in stored for size in shape]
    stores = "".join(f"    extents[{i}] = {size};\n" for i, size in enumerate(extents))
    described = (braces(string(name), kind.upper(), len(shape)) for name, kind, shape in stored)
    value = braces(
        buffers=listed("Buffer", described), axes=len(extents), measure=f"measure_{table}", **fields
    )
    return (
        f"static void measure_{table}(const int64_t *symbols, int64_t *extents) {{\n"
        f"    (void)symbols, (void)extents;\n{stores}}}\n"
        f"static const Export {table} = {value};\n"
    )


def _stored(type: Type, on_gpu: bool) -> tuple[str, sizes.Shape]:
    """A buffer's element and shape. On a CPU a narrow one has the wide one's room, which costs
    nothing until it is touched."""
    if not (on_gpu and type.format):
        return type.element, type.shape
    return type.format.name, grid_of(type, type.format) if type.format.coding else type.shape


def entry_functions(
    description: Description, declarations: Declarations, entry: Entry, function: str
) -> str:
    signature, table = entry.signature, f"export_{function}"
    trees = [*signature.parameters, *signature.results]
    named_sizes = (
        braces(string(name), description.symbol(name), int(name in signature.extents))
        for name in signature.sizes
    )
    export = export_table(
        description,
        table,
        [(name, type.wide) for name, type in buffers(trees)],
        function=f"&{function}",
        sizes=listed("Size", named_sizes),
        arguments=len(buffers(signature.parameters)),
        bindings=listed("int64_t", signature.export.bindings),
        draws=int(signature.export.draws),
        name=string(signature.name),
    )

    # The user's names get a prefix here, where they could hide the runtime's or be its macros.
    def head(name: str, parameters: list[tuple[str, str]]) -> str:
        listing = ", ".join(f"{kind}the_{each}" for kind, each in parameters)
        values = braces(*(f"the_{size}" for size in signature.sizes), 0)
        return f"mg_status {name}({listing}) {{\n    const int64_t sizes[] = {values};\n"

    gathering, count = "", 0
    for each in trees:
        name = f"the_{each.name}"
        if not isinstance(each.tree, Type):
            gathering += f"    if ({name}) memcpy(&buffers[{count}], {name}, sizeof *{name});\n"
        else:
            by_value = each in signature.parameters and not each.tree.shape
            gathering += f"    buffers[{count}] = (void *){'&' * by_value}{name};\n"
        count += len(buffers([each]))
    common = f"(void *)the_context, &{table}, sizes"
    return (
        f"{export}{head(entry.call, declarations.call_parameters(signature))}"
        f"    void *buffers[{count + 1}] = {{0}};\n{gathering}"
        f"    return call_export({common}, buffers, the_workspace, the_workspace_bytes);\n}}\n"
        f"{head(entry.query, declarations.query_parameters(signature))}"
        f"    return query_export({common}, the_workspace_bytes, the_extents);\n}}\n"
    )


def _size(description: Description, size: sizes.Size) -> str:
    def factor(atom: sizes.Atom) -> str:
        if not atom.function:
            return f"symbols[{description.symbol(atom.text)}]"
        return f"size_{atom.function}({', '.join(_size(description, a) for a in atom.arguments)})"

    products = ([whole(scale), *map(factor, atoms)] for atoms, scale in sizes.terms(size))
    return " + ".join(map(" * ".join, products))
