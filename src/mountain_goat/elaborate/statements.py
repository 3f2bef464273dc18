"""Executing statements."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from mountain_goat.elaborate import arithmetic, indexing, trees
from mountain_goat.elaborate.annotations import resolve
from mountain_goat.elaborate.builtins import BUILTINS, data, output
from mountain_goat.elaborate.control import Control
from mountain_goat.elaborate.patterns import VALUE, Matcher, Pattern, build, tensor_patterns
from mountain_goat.elaborate.scopes import Scope, TypeAlias, Variable
from mountain_goat.elaborate.values import Meaning, Range, Text, describe
from mountain_goat.ir.known import uniform_of
from mountain_goat.ir.types import Value
from mountain_goat.syntax import tree


class Statements(Control):
    @abstractmethod
    def define(self, node: tree.Def, scope: Scope) -> None: ...

    @abstractmethod
    def declare(self, node: tree.Import | tree.Precision, scope: Scope) -> None: ...

    @abstractmethod
    def setting(self, node: tree.Binding, default: Meaning, scope: Scope) -> Meaning:
        """The value of a const or a param."""

    def execute(self, statements: Sequence[tree.Statement], scope: Scope) -> None:
        actions = (partial(self._statement, statement, scope) for statement in statements)
        self.in_turn(actions, lambda: list(scope.variables().values()))

    def _statement(self, node: tree.Statement, scope: Scope) -> None:
        match node:
            case tree.Binding():
                self._binding(node, scope)
            case tree.Return():
                meaning = self.evaluate(node.value, scope)
                self.at(node.span)
                self._return(meaning)
            case tree.Assign():
                self._assign(node, scope)
            case tree.Def():
                self.define(node, scope)
            case tree.Alias():
                scope.types[node.name] = TypeAlias(node, scope.capture(node.mentions.names))
            case tree.Output():
                meaning = self.evaluate(node.value, scope)
                self.at(node.span)
                output.show(self, node.keyword, meaning)
            case tree.Assert():
                self._assert(node, scope)
            case tree.Evaluate():
                self._evaluate(node.call, scope)
            case tree.If():
                sides = [partial(self._block, side, scope) for side in (node.then, node.otherwise)]
                self.branch(self._test(node, scope), sides, list(scope.variables().values()))
            case tree.For():
                self._for(node, scope)
            case tree.While():
                self.at(node.span)
                body = partial(self._block, node.body.statements, scope)
                self.repeat(partial(self._test, node, scope), body, _assigned(node.body, scope))
            case tree.Break():
                self.frame.broke.value = self.constant(True)
            case tree.Import() | tree.Precision():
                self.declare(node, scope)

    def _block(self, statements: Sequence[tree.Statement], scope: Scope) -> None:
        self.execute(statements, Scope(scope, is_block=True))

    def _test(self, node: tree.If | tree.While, scope: Scope) -> Value:
        meaning = self.evaluate(node.condition, scope)
        self.at(node.span)
        return self.condition(meaning, "a condition")

    def _binding(self, node: tree.Binding, scope: Scope) -> None:
        if node.type:
            meaning = self._typed(node, resolve(self, node.type, scope), scope)
        else:
            meaning = self.evaluate(node.value, scope)
        self.at(node.span)
        if node.keyword in ("const", "param"):
            meaning = self.setting(node, meaning, scope)
        for name, part in self.destructure(node.pattern, meaning):
            if scope.is_block and any(name.name in s.values for s in list(scope.body())[1:]):
                self.at(name.span)
                raise self.error(
                    f"this {node.keyword} would hide '{name.name}' only until the closing brace",
                    f"to change it, declare it with var outside, and write {name.name} = ... here",
                )
            if scope.is_block:
                self.ended.add(name.name)
            scope.bind(name.name, Variable(self.solid(part)) if node.keyword == "var" else part)

    def _typed(self, node: tree.Binding, pattern: Pattern, scope: Scope) -> Meaning:
        exact = all(not p.has_dots and None not in p.sizes for p in tensor_patterns(pattern))
        if exact and (path := self._path_loaded(node.value, scope)):
            model = build(pattern, lambda p: self.builder.full(0, p.element, p.shape()))
            return data.load_like(self, path, model)
        meaning = self.evaluate(node.value, scope)
        self.at(node.span)
        name = node.pattern.name if isinstance(node.pattern, tree.Name) else "the value"
        return Matcher(self).fit(pattern, meaning, VALUE, name)

    def _path_loaded(self, node: tree.Expression, scope: Scope) -> Text | None:
        """The path, if `node` calls `load`, which can take its shapes from its destination."""
        match node:
            case tree.Call(callee=tree.Name() as name, arguments=[argument]) if not node.named:
                if self.function_named(name, scope) is BUILTINS["load"]:
                    path = self.evaluate(argument, scope)
                    self.at(node.span)
                    return data.path_of(self, path)
        return None

    def _assign(self, node: tree.Assign, scope: Scope) -> None:
        single = len(node.targets) == 1
        if single and not node.operator and (path := self._path_loaded(node.value, scope)):
            self._modify(node, node.targets[0], scope, partial(data.load_like, self, path))
            return
        meaning = self.evaluate(node.value, scope)
        self.at(node.span)

        def replacement(given: Meaning, old: Meaning) -> Meaning:
            return arithmetic.binary(self, node.operator, old, given) if node.operator else given

        parts = [meaning] if single else self.unpack(meaning, len(node.targets))
        for target, part in zip(node.targets, parts):
            self._modify(node, target, scope, partial(replacement, part))

    def _modify(
        self,
        node: tree.Assign,
        target: tree.Expression,
        scope: Scope,
        change: Callable[[Meaning], Meaning],
    ) -> None:
        """Replace the part of a var that `target` names with what `change` makes of it."""
        if isinstance(target, tree.Name):
            variable = self.variable(target, scope)
            self.at(node.span)
            opening = f"the var '{target.name}' must keep its type and shape"
            variable.value = trees.conform(self, change(variable.value), variable.value, opening)
            return
        assert isinstance(target, tree.Field | tree.Index)
        items = self.subscripts(target, scope) if isinstance(target, tree.Index) else []

        def within(base: Meaning) -> Meaning:
            if isinstance(target, tree.Field):
                new = change(self.field(base, target.name))
                assert isinstance(base, dict)
                return {**base, target.name: new}
            new = change(self.index(base, items))
            if isinstance(base, dict):
                return {**base, self.position(base, items): new}
            if isinstance(base, tuple):
                parts, at = list(base), self.position(base, items)
                parts[at] = self.unpack(new, len(base[at])) if isinstance(at, slice) else new
                return tuple(parts)
            return indexing.write(self, self.tensor(base), items, new)

        self._modify(node, target.base, scope, within)

    def _return(self, meaning: Meaning) -> None:
        if not self.caller and not self.defining:
            raise self.error("return is outside any def")
        self.frame.result.value, self.frame.returned.value = meaning, self.constant(True)

    def _assert(self, node: tree.Assert, scope: Scope) -> None:
        meaning = self.evaluate(node.condition, scope)
        self.at(node.span)
        condition = self.condition(meaning, "what is asserted")
        if uniform_of(condition):
            return
        message: Meaning = Text((f"assertion failed: {node.condition.span.text}",))
        if node.message:
            message = self.evaluate(node.message, scope)
        self.at(node.span)
        if not isinstance(message, Text):
            raise self.error(f"an assertion's message must be a string, not {describe(message)}")
        self.check(condition, message)

    def _evaluate(self, call: tree.Call, scope: Scope) -> None:
        meaning = self.evaluate(call, scope)
        if meaning is not None:
            self.at(call.span)
            help = "values never change in place: name the result with let, assign it, or print it"
            raise self.error(f"this call gives {describe(meaning)}, which is not used", help)

    def _for(self, node: tree.For, scope: Scope) -> None:
        over = self.evaluate(node.over, scope)
        self.at(node.span)

        def body(item: Meaning) -> None:
            self.at(node.span)
            self.spend()
            inner = Scope(scope, is_block=True)
            for name, part in self.destructure(node.pattern, item):
                inner.bind(name.name, part)
            self.execute(node.body.statements, inner)

        if isinstance(over, Range):
            self.count(over, body, _assigned(node.body, scope), node.body.breaks)
            return
        rounds = (partial(body, item) for item in trees.items(self, over, "for"))
        self.in_turn(rounds, lambda: list(scope.variables().values()))
        self.frame.broke.value = self.constant(False)


def _assigned(body: tree.Body, scope: Scope) -> list[Variable]:
    return [variable for name, variable in scope.variables().items() if name in body.assigned]
