"""The C++ interface on `mg::Matrix`, as inline functions over the C one."""

from __future__ import annotations

from mountain_goat.ir import sizes
from mountain_goat.ir.types import F32, Type
from mountain_goat.shipping.declarations import Declarations, Entry
from mountain_goat.shipping.literals import string
from mountain_goat.shipping.names import Names, shielded
from mountain_goat.shipping.toolchain import SOURCES

_SECTION = """\
#ifdef __cplusplus
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

{matrix}
namespace mg_detail {{

/* Each thread has its own. */
inline {prefix}context *context_of_{library}() {{
    thread_local std::unique_ptr<{prefix}context, void (*)({prefix}context *)> context(
        {prefix}create(), {prefix}destroy);
    if (!context) throw std::bad_alloc();
    return context.get();
}}

}}

/* Where two libraries have a def of one name, mg::lib_{library}::NAME says which is meant. */
namespace mg {{
inline namespace lib_{library} {{

{functions}
}}
}}
#endif
"""


def cplusplus_section(declarations: Declarations) -> str:
    library = declarations.library
    names = Names(["Matrix", f"lib_{library}"])
    functions = (_function(declarations, entry, names) for entry in declarations.entries)
    return _SECTION.format(
        matrix=(SOURCES / "matrix.hpp").read_text(),
        prefix=declarations.prefix,
        library=library,
        functions="\n".join(filter(None, functions)),
    )


def _function(declarations: Declarations, entry: Entry, names: Names) -> str:
    """A def's wrapper, or "" unless it maps matrices to a matrix and their shapes fix its sizes."""
    signature = entry.signature
    trees = [each.tree for each in (*signature.parameters, *signature.results)]
    types = [t for t in trees if isinstance(t, Type) and len(t.shape) == 2 and t.element.is_real]
    if types != trees or len(signature.results) != 1:
        return ""
    given = [each.name for each in signature.parameters]
    lengths: dict[sizes.Size, str] = {}
    for name, type in zip(given, types):
        for size, member in zip(type.shape, ("rows", "cols")):
            lengths.setdefault(size, f"static_cast<int64_t>({name}.{member})")
    if any(sizes.symbol(extent) not in lengths for extent in signature.extents):
        return ""

    leading = ", ".join(["context", *(lengths[sizes.symbol(e)] for e in signature.extents)])
    result, narrows = signature.results[0].name, types[-1].element is F32
    data = [
        f"mg_detail::narrowed({name}).data()" if narrows else f"{name}.data.data()"
        for name in given
    ]
    data.append("mg_narrow.data()" if narrows else f"{result}.data.data()")
    check = f"mg_detail::check(mg_outcome, {declarations.prefix}message(context));"
    labels = [string(f"{signature.name}: {name}") for name in given]
    body = [
        f"auto *context = mg_detail::context_of_{declarations.library}();",
        f"int64_t extents[{2 * len(types)}];",
        f"mg_status mg_outcome = ::{entry.query}({leading}, nullptr, extents);",
        check,
        *(
            f"mg_detail::check_shape({label}, {name}, extents + {2 * i});"
            for i, (name, label) in enumerate(zip(given, labels))
        ),
        f"mg::Matrix {result} = mg_detail::shaped(extents + {2 * len(given)});",
        *[f"std::vector<float> mg_narrow({result}.data.size());"] * narrows,
        f"mg_outcome = ::{entry.call}({leading}, {', '.join(data)}, nullptr, 0);",
        check,
        *[f"{result}.data.assign(mg_narrow.begin(), mg_narrow.end());"] * narrows,
        f"return {result};",
    ]
    parameters = ", ".join(f"const mg::Matrix &{name}" for name in given)
    lines = "".join(f"    {line}\n" for line in body)
    name = names.claim(signature.name)
    return shielded(f"inline Matrix {name}({parameters}) {{\n{lines}}}\n", [name, *given, result])
