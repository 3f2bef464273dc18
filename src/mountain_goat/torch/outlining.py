"""A flat graph as defs: one for each kind of module, and a loop for a run of like layers.

The graph remembers which module's call each node came from. That gives a tree of calls. Each is
written with its weights relative to its own module, so like modules come out as the same text.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import count, groupby
from typing import Any

from torch.fx import Node

from mountain_goat.syntax.parser import KEYWORDS
from mountain_goat.torch.code import Code, call, literal, typed
from mountain_goat.torch.translating import Translator

Path = tuple[str, ...]
_FEWEST_OPERATIONS = 4
"""A module with fewer is written out where it is called."""
_LONGEST_INLINED = 64
_RESERVED = {*KEYWORDS, "and", "or", "not", "in", "else", "true", "false", "none", "pi", "inf"}
_RESERVED |= {"w", "each", "nn", "aten", "weights", "forward", "file", "tensor", "int", "bool"}


@dataclass
class Flat:
    """What there is to write."""

    translator: Translator
    reads: dict[Node, list[Node]]
    """The nodes in order, each with its operands as often as its code names them."""
    same: Mapping[Node, Node]
    """The nodes that only stand for another."""
    weights: Mapping[Node, Path]
    frozen: set[Node]
    """Those weights that are buffers or constants."""
    inputs: Mapping[Node, str]
    sizes: Sequence[str]
    functions: set[str]
    """The names of all that is called."""


@dataclass(eq=False)
class _Call:
    path: Path
    kind: str
    steps: list[Node | _Call]

    @cached_property
    def nodes(self) -> list[Node]:
        return [y for x in self.steps for y in (x.nodes if isinstance(x, _Call) else [x])]


@dataclass(frozen=True)
class _Def:
    name: str
    arguments: list[Node]
    results: list[Node]
    sizes: list[str]
    """Those that it cannot learn from its arguments' shapes."""
    has_weights: bool


def _stack(node: Node) -> list[tuple[str, Path, str]]:
    """The calls that it lies in, as far as each module is a part of the one before."""
    stack: list[tuple[str, Path, str]] = []
    for key, (name, kind) in (node.meta.get("nn_module_stack") or {}).items():
        path, outer = tuple(name.split(".")), stack[-1][1] if stack else ()
        if name and path[: len(outer)] == outer != path:
            stack.append((key, path, str(kind)))
    return stack


def _grouped(nodes: Sequence[Node], depth: int) -> Iterator[Node | _Call]:
    for entry, run in groupby(nodes, lambda x: _stack(x)[depth : depth + 1]):
        steps = list(_grouped(list(run), depth + 1) if entry else run)
        if (
            entry
            and len(steps) > 1
            and len((made := _Call(*entry[0][1:], steps)).nodes) >= _FEWEST_OPERATIONS
        ):
            yield made
        else:
            yield from steps


def snake(name: str) -> str:
    words = re.findall(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z][a-z0-9]*|[0-9]+", name)
    return "_".join(words).lower().lstrip("0123456789_")[:40] or "x"


class Names:
    def __init__(self, taken: set[str]) -> None:
        self.taken = _RESERVED | taken

    def fresh(self, wish: str) -> str:
        name = next(
            x for n in count(1) if (x := f"{wish}_{n}" if n > 1 else wish) not in self.taken
        )
        self.taken.add(name)
        return name


def _at(root: Code, path: Path) -> Code:
    return reduce(Code.field, path, root)


class Writer:
    def __init__(self, flat: Flat, results: Sequence[Node]) -> None:
        self.flat, self.defs = flat, dict[str, tuple[str, str]]()
        """For the text of each def with its names left out: its name, and its source."""
        self.readers: dict[Node, list[Node | None]] = {
            x: [None] * results.count(x) for x in results
        }
        for node, operands in flat.reads.items():
            for x in operands:
                self.readers.setdefault(x, []).append(node)
        self.names = Names({*flat.functions, *flat.sizes, *flat.inputs.values()})
        self._called: dict[_Call, _Def] = {}
        self.paths = {p[:i] for p in flat.weights.values() for i in range(len(p) + 1)}
        self.lengths = Counter(x[:-1] for x in self.paths if x)
        """How many parts each record or tuple of the weights has."""

    def main(self) -> Body:
        steps = list(_grouped(list(self.flat.reads), 0))
        self._define_all(steps)
        return Body(self, _Call((), "", steps), Code("weights"), self.flat.inputs)

    def _define_all(self, steps: Sequence[Node | _Call]) -> None:
        for step in steps:
            if isinstance(step, _Call):
                self._define_all(step.steps)
                self._called[step] = self._define(step)

    def called(self, step: _Call) -> _Def:
        return self._called[step]

    def is_own(self, node: Node, path: Path) -> bool:
        return node in self.flat.weights and self.flat.weights[node][: len(path)] == path

    def wish(self, node: Node, within: Path = ()) -> tuple[str, bool]:
        """A name for a value, and whether that is of a module with weights, whose result it is."""
        if node in self.flat.inputs or node in self.flat.weights:
            return self.flat.inputs.get(node) or snake(self.flat.weights[node][-1]), True
        for depth, entry in enumerate(_stack(node)):
            _, path, kind = entry
            is_inner = len(path) > len(within)
            leaves = any(
                not x or _stack(x)[depth : depth + 1] != [entry] for x in self.readers[node]
            )
            if is_inner and leaves:
                return snake(
                    kind.split(".")[-1] if path[-1].isdigit() else path[-1]
                ), path in self.paths
        return snake(re.sub(r"_\d+$", "", node.name)), False

    def _define(self, step: _Call) -> _Def:
        inside, flat = set(step.nodes), self.flat
        read = dict.fromkeys(x for node in step.nodes for x in flat.reads[node] if x not in inside)
        arguments = [x for x in read if not self.is_own(x, step.path)]
        results = [x for x in step.nodes if not inside.issuperset(self.readers[x])]
        types = [flat.translator.type_of(x.meta["val"]) for x in arguments]
        has_weights = len(arguments) < len(read)

        def written(names: Sequence[str]) -> tuple[str, list[str]]:
            body = Body(self, step, Code("w"), dict(zip(arguments, names)))
            lines = body.lines(results, lambda x: ", ".join(y.text for y in x))
            needed = [x for x in flat.sizes if re.search(rf"(?<![\w.]){x}\b", "\n".join(lines))]
            parameters = list(names)
            for i, type in enumerate(types):  # A size variable comes from the first that shows it.
                sizes = [str(n) for n in getattr(type, "shape", ())]
                if set(sizes) & set(needed) and all(n.isdigit() or n in flat.sizes for n in sizes):
                    parameters[i] += f": {type.kind}[{', '.join(sizes)}]"
                    needed = [x for x in needed if x not in sizes]
            return definition(["w"] * has_weights + parameters + needed, lines), needed

        key, sizes = written([f"_{i}" for i in range(len(arguments))])
        if key not in self.defs:
            own = Names(self.names.taken)
            is_main = [
                getattr(x, "kind", "") == "tensor" and y not in flat.weights
                for x, y in zip(types, arguments)
            ]
            wishes = (
                "x" if i == (*is_main, True).index(True) else self.wish(x)[0]
                for i, x in enumerate(arguments)
            )
            text, _ = written(list(map(own.fresh, wishes)))
            self.defs[key] = self.names.fresh(snake(step.kind.split(".")[-1])), text
        return _Def(self.defs[key][0], arguments, results, sizes, has_weights)


def definition(parameters: Sequence[str], lines: Sequence[str]) -> str:
    """All of a def that follows its name."""
    head = f"({', '.join(parameters)})"
    if (
        len(lines) == 1
        and lines[0].startswith("return ")
        and len(head + lines[0]) < 80
        and ", " not in re.sub(r"\(.*\)", "", lines[0])
    ):
        return f"{head} = {lines[0].removeprefix('return ')}"
    return "\n".join([head + " {", *lines, "}"])


@dataclass
class Body:
    """The statements of one def."""

    writer: Writer
    call: _Call
    weights: Code
    parameters: Mapping[Node, str]
    codes: dict[Node, Any] = field(default_factory=dict)

    def lines(self, results: Sequence[Node], arranged: Any) -> list[str]:
        flat, steps = self.writer.flat, self.call.steps
        self.codes = {node: Code(name) for node, name in self.parameters.items()}
        self._names = Names({*flat.sizes, *self.parameters.values()})
        self._lines: list[str] = []
        self._direct = {x for x in steps if isinstance(x, Node)}
        self._results = results
        done = 0
        while done < len(steps):
            step = steps[done]
            if isinstance(step, Node):
                self._operation(step)
                done += 1
            else:
                done += self._calls(self._run(steps[done:]))
        return [*self._lines, f"return {arranged(list(map(self._known, results)))}"]

    def _known(self, node: Node) -> Any:
        flat = self.writer.flat
        node = flat.same.get(node, node)
        if node in self.codes or node not in flat.weights:
            return self.codes.get(node, Code("none"))  # Then only its type matters.
        *path, name = flat.weights[node][len(self.call.path) :] or [""]
        owner, type = _at(self.weights, tuple(path)), flat.translator.type_of(node.meta["val"])
        code = owner.field(name)
        code = call("stop_grad", code) if node in flat.frozen and type.kind == "tensor" else code
        return replace(typed(code, *type), owner=(owner, name))

    def _operation(self, node: Node) -> None:
        code = self.writer.flat.translator.code(node, self._known)
        assert isinstance(code, Code)
        wish, is_named = self.writer.wish(node, self.call.path)
        readers = self.writer.readers[node]
        is_last = list(self._results) == [node] and node is self.call.steps[-1]
        is_read_once = len(readers) == 1 and readers[0] in self._direct
        if is_last or (is_read_once and not is_named and len(code.text) <= _LONGEST_INLINED):
            self.codes[node] = Code(code.text, code.level)
        else:
            self._lines.append(f"let {self._named(node, wish)} = {code.text}")

    def _named(self, node: Node, wish: str) -> str:
        self.codes[node] = Code(name := self._names.fresh(wish))
        return name

    def _run(self, steps: Sequence[Node | _Call]) -> list[_Call]:
        """The calls from the first on that make a loop: each takes the last one's only result."""
        writer, run = self.writer, [steps[0]] if isinstance(steps[0], _Call) else []
        first, (*parent, number) = writer.called(run[0]), run[0].path
        siblings = writer.lengths[tuple(parent)]
        is_tuple = all((*parent, str(i)) in writer.paths for i in range(siblings))
        if not (is_tuple and first.has_weights and len(first.results) == 1):
            return run
        for step in steps[1:]:
            if not isinstance(step, _Call) or step.path != (*parent, str(int(number) + len(run))):
                break
            last, this = writer.called(run[-1]), writer.called(step)
            changed = [(a, b) for a, b in zip(last.arguments, this.arguments) if a is not b]
            if this.name != first.name or len(changed) != 1 or [changed[0][1]] != last.results:
                break
            before, after = (writer.flat.translator.type_of(x.meta["val"]) for x in changed[0])
            place = this.arguments.index(last.results[0])
            is_steady = len(run) == 1 or last.arguments[place] in writer.called(run[-2]).results
            if (
                before != after
                or not is_steady
                or not set(step.nodes).issuperset(writer.readers[last.results[0]])
            ):
                break
            run.append(step)
        return run

    def _calls(self, run: Sequence[_Call]) -> int:
        step, called = run[0], self.writer.called(run[0])
        arguments = [*map(self._known, called.arguments), *map(Code, called.sizes)]
        path = step.path[len(self.call.path) :]
        if len(run) == 1:
            own = [_at(self.weights, path)] * called.has_weights
            code = call(called.name, *own, *arguments)
            if (
                list(self._results) == called.results
                and len(called.results) == 1
                and step is self.call.steps[-1]
            ):
                self.codes[called.results[0]] = code
            else:
                names = (
                    self._named(x, self.writer.wish(x, self.call.path)[0]) for x in called.results
                )
                self._lines.append(f"let {', '.join(names)} = {code.text}")
            return 1
        place = self.writer.called(run[1]).arguments.index(called.results[0])
        state, layer = (
            self._named(self.writer.called(run[-1]).results[0], "hidden"),
            self._names.fresh("layer"),
        )
        layers, first = _at(self.weights, path[:-1]), int(path[-1])
        if len(run) < self.writer.lengths[step.path[:-1]]:
            layers = layers[first : first + len(run)]
        self._lines.append(f"var {state} = {literal(arguments[place]).text}")
        arguments[place] = Code(state)
        trip = call(called.name, Code(layer), *arguments)
        self._lines.append(f"for {layer} in {layers.text} {{ {state} = {trip.text} }}")
        return len(run)
