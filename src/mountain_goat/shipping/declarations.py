"""The C interface of a library: the names, structs and prototypes of its header."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mountain_goat.ir import sizes
from mountain_goat.ir.types import BOOL, F32, F64, INT, Type
from mountain_goat.shipping.literals import string
from mountain_goat.shipping.names import Names, shielded
from mountain_goat.shipping.signatures import Parameter, Signature, Tree, buffers, holds_tensors

SCALARS = {F32: "float", F64: "double", INT: "int64_t", BOOL: "bool"}
_WIDTH = 100
_OWN_NAMES = ("context", "create", "destroy", "message", "set_param", "set_threads")

_CONTEXT = """\
/* Holds the params, the random stream, the top-level values that defs use, and the last message.
 * It serves one call at a time; any number of contexts may be at work at once. */
typedef struct {0}context {0}context;

/* Gives NULL if there is no memory. */
{0}context *{0}create(void);
void {0}destroy({0}context *context);

/* Why the last call failed, or "". It lasts until the next call with this context. */
const char *{0}message(const {0}context *context);

/* As `name=value` on the command line. */
mg_status {0}set_param({0}context *context, const char *name, const char *value);

/* How many threads share each call, the caller's among them. Results do not depend on it. */
mg_status {0}set_threads({0}context *context, int count);

/* Each def has two functions. The first runs it. Its buffers are dense, row by row, and a result
 * may overlap no other buffer. With a NULL workspace, the context keeps one of its own.
 *
 * The second, whose name ends in _sizes, gives the workspace that the first needs with the present
 * params and threads, and the extents of each buffer in the order listed. Either may be NULL. */
"""


class Entry(NamedTuple):
    """A def's two functions."""

    signature: Signature
    call: str
    query: str


class Declarations:
    def __init__(self, library: str, signatures: Sequence[Signature]) -> None:
        self.library, self.prefix = library, f"mg_{library}_"
        self._names = names = Names(_OWN_NAMES, self.prefix)
        # The defs choose first: a def called f_sizes keeps that name, and f's query gives way.
        calls = [names.claim(each.name) for each in signatures]
        self.entries = [
            Entry(each, call, names.claim(f"{each.name}_sizes"))
            for each, call in zip(signatures, calls)
        ]
        self._bare_names = {name for each in signatures for name in each.extents}
        """The names of sizes, parameters and fields, which have no prefix to keep macros off."""
        self._types: dict[tuple[str, str], str] = {}
        self._structs: dict[str, str] = {}
        """The first name of each struct, by its fields. Trees of one form share a struct, so that
        one def's result can be another's argument."""
        self._lines = [_CONTEXT.format(self.prefix)]
        for entry in self.entries:
            self._declare(entry)

    def __str__(self) -> str:
        return shielded("\n".join(self._lines), self._bare_names)

    def call_parameters(self, signature: Signature) -> list[tuple[str, str]]:
        """The type and the name of each."""

        def passed(parameter: Parameter, is_result: bool) -> tuple[str, str]:
            name, tree = parameter
            if not isinstance(tree, Type):
                return f"const {self._types[signature.name, name]} *", name
            form = "{} *" if is_result else "const {} *" if tree.shape else "{} "
            return form.format(SCALARS[tree.element]), name

        return [
            (f"{self.prefix}context *", "context"),
            *(("int64_t ", name) for name in signature.extents),
            *(passed(each, False) for each in signature.parameters),
            *(passed(each, True) for each in signature.results),
            ("void *", "workspace"),
            ("size_t ", "workspace_bytes"),
        ]

    def query_parameters(self, signature: Signature) -> list[tuple[str, str]]:
        return [
            (f"{self.prefix}context *", "context"),
            *(("int64_t ", name) for name in signature.sizes),
            ("size_t *", "workspace_bytes"),
            ("int64_t *", "extents"),
        ]

    def _declare(self, entry: Entry) -> None:
        signature = entry.signature
        trees = [*signature.parameters, *signature.results]
        for name, tree in trees:
            self._bare_names.add(name)
            if not isinstance(tree, Type):
                self._types[signature.name, name] = self._struct(f"{signature.name}_{name}", tree)
        shapes = [f"{_commented(name)}: {_shown(type)}" for name, type in buffers(trees)]
        self._lines += [
            "/* " + "\n *   ".join([f"def {_commented(signature.name)}", *shapes]) + " */",
            _prototype(entry.call, self.call_parameters(signature)),
            _prototype(entry.query, self.query_parameters(signature)) + "\n",
        ]

    def _struct(self, wanted: str, tree: list[Tree] | dict[str, Tree]) -> str:
        """Every field is a pointer or more of these, so a struct is laid out as its buffers are."""
        fields, name = "".join(self._fields(wanted, tree)), self._names.claim(wanted)
        first = self._structs.setdefault(fields, name)
        meaning = f"struct {name} {{\n{fields}}}" if first == name else first
        self._lines.append(f"typedef {meaning} {name};\n")
        return name

    def _fields(self, path: str, tree: list[Tree] | dict[str, Tree]) -> Iterator[str]:
        names = Names()
        parts = tree if isinstance(tree, dict) else {f"item{i}": x for i, x in enumerate(tree)}
        for key, part in parts.items():
            if not holds_tensors(part):
                continue
            lengths = ""
            while isinstance(part, list) and len(set(map(_form, part))) == 1:
                lengths, part = f"{lengths}[{len(part)}]", part[0]
            if isinstance(part, Type):
                kind = f"{SCALARS[part.element]} *"
            else:
                kind = self._shared_struct(f"{path}_{key}", part) + " "
            self._bare_names.add(name := names.claim(key))
            yield f"    {kind}{name}{lengths};\n"

    def _shared_struct(self, wanted: str, tree: list[Tree] | dict[str, Tree]) -> str:
        fields = "".join(self._fields(wanted, tree))
        return self._structs.get(fields) or self._struct(wanted, tree)


def _form(tree: Tree) -> object:
    """All that a tree's type in C depends on."""
    if isinstance(tree, Type):
        return tree.element
    parts = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return tuple((key, _form(part)) for key, part in parts)


def _commented(text: str) -> str:
    return string(text)[1:-1]


def _shown(type: Type) -> str:
    extents = (f"[{sizes.substitute(size, {}, reveal=True)}]" for size in type.shape)
    return SCALARS[type.element] + "".join(extents)


def _prototype(name: str, parameters: list[tuple[str, str]]) -> str:
    lines = [f"mg_status {name}("]
    for position, (kind, parameter) in enumerate(parameters):
        word = kind + parameter + (");" if position == len(parameters) - 1 else ",")
        if len(lines[-1]) + len(word) >= _WIDTH:
            lines.append("   ")
        lines[-1] += word if lines[-1].endswith("(") else f" {word}"
    return "\n".join(lines)
