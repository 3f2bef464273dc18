"""A flat graph as defs: one for each kind of module, and a loop for a run of like layers.

The graph remembers which module's call each node came from. That gives a tree of calls. Each is
written with its weights relative to its own module, so like modules come out as the same text.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import groupby
from typing import Any, NamedTuple

from torch.fx import Node

from mountain_goat.torch.code import Code, Type, call, typed
from mountain_goat.torch.naming import Names, Path, Wishes, frames, snake
from mountain_goat.torch.surveying import Survey
from mountain_goat.torch.wrapping import WIDTH, wrapped

_FEWEST_OPERATIONS = 4
"""A module with fewer is written out where it is called."""
_INLINED = range(20, 64)
"""Code that is read once always gets a name if it is longer than these, and never if shorter."""
_LONGEST = 76
"""The operands of longer code get names."""


class Weight(NamedTuple):
    path: Path
    is_trained: bool


@dataclass(eq=False)
class _Call:
    path: Path
    kind: str
    steps: list[Node | _Call]

    @cached_property
    def nodes(self) -> list[Node]:
        return [y for x in self.steps for y in (x.nodes if isinstance(x, _Call) else [x])]


class _Use(NamedTuple):
    """How a module's call is written as one of a def."""

    name: str
    arguments: list[Node]
    results: list[Node]
    sizes: list[str]
    """Those that it cannot learn from its arguments' shapes."""
    has_weights: bool


def _grouped(nodes: Iterable[Node], depth: int) -> Iterator[Node | _Call]:
    for inner, run in groupby(nodes, lambda x: frames(x)[depth : depth + 1]):
        if not inner:
            yield from run
            continue
        made = _Call(inner[0].path, inner[0].kind, list(_grouped(run, depth + 1)))
        is_worth_a_def = len(made.steps) > 1 and len(made.nodes) >= _FEWEST_OPERATIONS
        yield from [made] if is_worth_a_def else made.steps


def _at(root: Code, path: Sequence[str]) -> Code:
    return reduce(Code.field, path, root)


def definition(name: str, parameters: Sequence[str], lines: Sequence[str], result: Code) -> str:
    head = f"def {name}({', '.join(parameters)})"
    if not lines and len(short := f"{head} = {result.text}") <= WIDTH:
        return short
    body = (y for x in (*lines, f"return {result.text}") for y in wrapped(x, 1))
    return "\n".join([*wrapped(head + " {", 0), *body, "}"])


class Outline:
    def __init__(
        self,
        survey: Survey,
        weights: Mapping[Node, Weight],
        inputs: Mapping[Node, str],
        sizes: Sequence[str],
    ) -> None:
        self.survey, self.weights, self.sizes = survey, weights, sizes
        self.readers: defaultdict[Node, list[Node | None]] = defaultdict(list)
        """None stands for the program's caller."""
        for reader, operands in (*survey.reads.items(), (None, survey.results)):
            for x in operands:
                self.readers[x].append(reader)
        given = {node: snake(" ".join(x.path[-2:])) for node, x in weights.items()} | dict(inputs)
        self.wishes = Wishes(survey.reads, self.readers, given)
        self.paths = {x.path[:i] for x in weights.values() for i in range(len(x.path) + 1)}
        self.lengths = Counter(x[:-1] for x in self.paths if x)
        """How many parts each record or tuple of the weights has."""
        self.uses: dict[_Call, _Use] = {}
        self.defs: dict[str, str] = {}
        """The source of each, by name."""
        self._by_shape: dict[str, str] = {}
        """The name of each def, by its text with all names left out."""
        self._names = Names([*survey.functions, *sizes, *inputs.values()])
        whole = _Call((), "", list(_grouped(survey.reads, 0)))
        while len(whole.steps) == 1 and isinstance(whole.steps[0], _Call):  # A mere wrapper.
            whole.steps = whole.steps[0].steps
        self._define_all(whole)
        self.main = Body(self, whole, Code("weights"), inputs, survey.results)

    def type_of(self, node: Node) -> Any:
        return self.survey.translator.type_of(node.meta["val"])

    def _define_all(self, outer: _Call) -> None:
        for step in outer.steps:
            if isinstance(step, _Call):
                self._define_all(step)
                self.uses[step] = self._define(step)

    def _define(self, step: _Call) -> _Use:
        inside = set(step.nodes)
        read = {x: None for node in step.nodes for x in self.survey.reads[node] if x not in inside}
        arguments = [x for x in read if not self._is_weight_of(x, step.path)]
        results = [x for x in step.nodes if not inside.issuperset(self.readers[x])]
        use = _Use("_", arguments, results, [], len(arguments) < len(read))
        shape, sizes = self._written(step, use, None)
        if shape not in self._by_shape:
            name = self._by_shape[shape] = self._names.fresh(step.kind)
            called = re.findall(r"(?<![\w.])(\w+)\(", shape)
            self.defs[name], _ = self._written(step, use._replace(name=name), called)
        return use._replace(name=self._by_shape[shape], sizes=sizes)

    def _is_weight_of(self, node: Node, path: Path) -> bool:
        return node in self.weights and self.weights[node].path[: len(path)] == path

    def _written(self, step: _Call, use: _Use, called: list[str] | None) -> tuple[str, list[str]]:
        """A def, and the sizes it must be told. Its parameters do not hide what is `called`.

        Without that, its values have no real names.
        """
        names, is_anonymous = Names([*(called or ()), *self.sizes]), called is None
        wishes = ["_"] * len(use.arguments) if is_anonymous else self._wishes(use.arguments)
        parameters = dict(zip(use.arguments, map(names.fresh, wishes)))
        body = Body(self, step, Code("w"), parameters, use.results, is_anonymous)
        result = body.results[0] if len(use.results) == 1 else call("", *body.results)
        text = "\n".join([*body.lines, result.text])
        needed = [x for x in self.sizes if re.search(rf"(?<![\w.]){x}\b", text)]
        head = ["w"] if use.has_weights else []
        for node, name in parameters.items():  # A size comes from the first that shows it.
            type = self.type_of(node)
            sizes = list(map(str, type.shape)) if isinstance(type, Type) else []
            if set(sizes) & set(needed) and all(n.isdigit() or n in self.sizes for n in sizes):
                name += f": {type.kind}[{', '.join(sizes)}]"
                needed = [x for x in needed if x not in sizes]
            head.append(name)
        return definition(use.name, head + needed, body.lines, result), needed

    def _wishes(self, arguments: Sequence[Node]) -> list[str]:
        """The first real that is no weight is `x`."""
        reals = (x for x in arguments if getattr(self.type_of(x), "kind", "") == "tensor")
        first = next((x for x in reals if x not in self.weights), None)
        return ["x" if x is first else self.wishes.of(x) for x in arguments]

    def loop_from(self, first: _Call, later: Sequence[Node | _Call]) -> list[_Call]:
        """The calls that make a loop: of a tuple's modules, each on the last one's only result."""
        run, parent, use = [first], first.path[:-1], self.uses[first]
        is_tuple = all((*parent, str(i)) in self.paths for i in range(self.lengths[parent]))
        if not (is_tuple and use.has_weights and len(use.results) == 1):
            return run
        for step in later:
            following = *parent, str(int(first.path[-1]) + len(run))
            if not (isinstance(step, _Call) and step.path == following and self._joins(run, step)):
                break
            run.append(step)
        return run

    def _joins(self, run: Sequence[_Call], step: _Call) -> bool:
        last, this = self.uses[run[-1]], self.uses[step]
        changes = [(a, b) for a, b in zip(last.arguments, this.arguments) if a is not b]
        if this.name != last.name or [b for _, b in changes] != last.results:
            return False
        ((before, after),) = changes
        return (
            (len(run) == 1 or [before] == self.uses[run[-2]].results)
            and self.type_of(before) == self.type_of(after) == self.type_of(this.results[0])
            and set(step.nodes).issuperset(self.readers[after])
        )


class Body:
    """The statements of one def, and the code for its results."""

    def __init__(
        self,
        outline: Outline,
        whole: _Call,
        weights: Code,
        parameters: Mapping[Node, str],
        results: Sequence[Node],
        is_anonymous: bool = False,
    ) -> None:
        self._outline, self._whole, self._weights = outline, whole, weights
        self._wish: Callable[[Node, Path], str] = (
            (lambda *_: "v") if is_anonymous else outline.wishes.of
        )
        self._codes = {node: Code(name) for node, name in parameters.items()}
        self._names = Names([*outline.sizes, *parameters.values()])
        self._holders: dict[str, Node] = {}
        self._inlined: set[Node] = set()
        """The nodes whose code waits to be a part of their one reader's."""
        self._done: set[Node] = set()
        self._direct = {x for x in whole.steps if isinstance(x, Node)}
        self._only_result = results[0] if len(results) == 1 else None
        self.lines: list[str] = []
        steps = whole.steps
        while steps:
            step, *steps = steps
            if isinstance(step, Node):
                self._operation(step)
            elif len(run := outline.loop_from(step, steps)) > 1:
                self._loop(run)
                steps = steps[len(run) - 1 :]
            else:
                self._call(step)
        self.results = list(map(self._known, results))

    def _known(self, node: Node) -> Code:
        if node in self._codes or node not in self._outline.weights:
            return self._codes.get(node, Code("none"))  # Then only its type matters.
        weight, type = self._outline.weights[node], self._outline.type_of(node)
        *path, name = weight.path[len(self._whole.path) :] or [""]
        owner = _at(self._weights, path)
        code = owner.field(name)
        if not weight.is_trained and type.kind == "tensor":
            code = call("stop_grad", code)
            if name in ("weight", "bias"):  # A layer that took the record would train it.
                return typed(code, *type)
        return replace(typed(code, *type), owner=(owner, name))

    def _operation(self, node: Node) -> None:
        survey, readers = self._outline.survey, self._outline.readers[node]
        while len((code := survey.code(node, self._known)).text) > _LONGEST:
            inlined = (x for x in survey.reads[node] if x in self._inlined)
            if not (long := [x for x in inlined if len(self._codes[x].text) in _INLINED]):
                break
            self._let(long[0])
        self._codes[node] = Code(code.text, code.level)
        module = self._outline.wishes.module_of(node, self._whole.path)
        is_layer = module is not None and module.path in self._outline.paths
        is_read_once = len(readers) == 1 and readers[0] in self._direct
        if is_read_once and not is_layer and len(code.text) < _INLINED.stop:
            self._inlined.add(node)
        elif not (node is self._only_result is self._whole.steps[-1]):
            self._let(node)

    def _let(self, node: Node) -> None:
        code = self._codes[node]
        self._finish(node)
        self.lines.append(f"let {self._named(node)} = {code.text}")

    def _finish(self, node: Node) -> None:
        self._inlined.discard(node)
        self._done.add(node)
        for x in self._inlined.intersection(self._outline.survey.reads[node]):
            self._finish(x)

    def _named(self, node: Node) -> str:
        """It may take over the name of a value that nothing more reads."""
        wishes = self._names.candidates(self._wish(node, self._whole.path))
        name = next(x for x in wishes if self._is_free(x))
        self._holders[name], self._codes[node] = node, Code(name)
        return name

    def _is_free(self, name: str) -> bool:
        holder = self._holders.get(name)
        return holder is None or self._done.issuperset(self._outline.readers[holder])

    def _arguments(self, use: _Use) -> list[Code]:
        return [*map(self._known, use.arguments), *map(Code, use.sizes)]

    def _call(self, step: _Call) -> None:
        use = self._outline.uses[step]
        own = [_at(self._weights, step.path[len(self._whole.path) :])] if use.has_weights else []
        code = call(use.name, *own, *self._arguments(use))
        self._done.update(step.nodes)
        if use.results == [self._only_result] and step is self._whole.steps[-1]:
            self._codes[self._only_result] = code
        else:
            self.lines.append(f"let {', '.join(map(self._named, use.results))} = {code.text}")

    def _loop(self, run: Sequence[_Call]) -> None:
        first, second, *_ = uses = [self._outline.uses[x] for x in run]
        *parent, number = run[0].path
        layers = _at(self._weights, parent[len(self._whole.path) :])
        if len(run) < self._outline.lengths[tuple(parent)]:
            layers = layers[int(number) : int(number) + len(run)]
        arguments, place = self._arguments(first), second.arguments.index(first.results[0])
        self._done.update(x for step in run for x in step.nodes)
        others = {x.text for i, x in enumerate(arguments) if i != place}
        state = next(
            x for x in self._names.candidates("hidden") if self._is_free(x) and x not in others
        )
        self._holders[state] = last = uses[-1].results[0]
        self.lines.append(f"var {state} = {arguments[place].text}")
        arguments[place] = self._codes[last] = Code(state)
        layer = Names([*self._names.taken, *self._holders]).fresh("layer")
        head = f"for {layer} in {layers.text} {{"
        trip = f"{state} = {call(first.name, Code(layer), *arguments).text}"
        is_short = len(line := f"{head} {trip} }}") <= WIDTH - 2
        self.lines += [line] if is_short else [head, *wrapped(trip, 2), "}"]
