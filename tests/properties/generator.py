"""Random well-shaped programs: their sizes, statements and functions."""

from __future__ import annotations

from tests.properties.drafts import Line, Shape, Size, Value, at, replaced
from tests.properties.expressions import TAME, Expressions

_EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65)
_LARGE = (127, 130, 257, 400, 1030, 4100)


def program(seed: int) -> list[Line]:
    return _Generator(seed).program()


def transformed(seed: int) -> list[Line]:
    """Every two things that it prints should be equal."""
    return _Generator(seed).program(transformed=True)


class _Generator(Expressions):
    def program(self, transformed: bool = False) -> list[Line]:
        if self.chance(0.5):
            self.head.append(Line("precision f32"))
        late, large = self.pick((0, 0, 0.5, 1)), self.pick((0, 0, 0.5))
        # With few sizes to choose from, more values fit together, and more memory is reused.
        for name in self.pick(("a", "ab", "abcd", "abcd")):
            keyword = "param" if self.chance(late) else "const"
            value = self.pick(_LARGE if self.chance(large) else _EDGES)
            if self.chance(0.2 if keyword == "param" else 0.05):
                value = self.pick((0, 1))
            text = f"{keyword} {name} = {value}"
            if self.chance(0.25):  # A size that varies, under a bound that it may reach.
                room = value + self.pick((0, 1, 20))
                text = f"let {name} = len(arange({room})[:random_int(1) + {value}])"
            self.head.append(Line(text, f"const {name} = {value}"))
            self.sizes.append(Size(name, value))
        self.head.append(Line(f"param trips = {self.pick((0, 1, 2, 3, 3))}"))
        self.head.append(Line("def along(f, x, direction) = sum(grad(f)(x) * direction)"))
        for _ in range(1 if transformed else self.pick((1, 2))):
            usual = self.formula, self.ragged, self.procedure, self.gradient
            self.pick([self.transformations] if transformed else usual)()
        return self.head + self.lines

    def formula(self) -> None:
        for _ in range(self.pick((1, 2))):
            self.emit(f"print {self.value(self.shape(), 4, self.chance(0.5)).text}")
        if self.scope and self.chance(0.5):
            self.emit(f"print {self.pick(self.scope).text}")

    def ragged(self) -> None:
        """Tensors whose lengths change from trip to trip, and what else went into them."""
        with self.block(f"for {(counter := self.name('i'))} in range(3)"):
            self.counters.append(counter)
            self.cut()
            self.formula()
            self.emit(f"print {self.spread(self.shape()[: self.pick((0, 0, 1, 2))], 1, True).text}")

    def procedure(self) -> None:
        for variable in self.mutations(self.shape(), self.chance(0.7)):
            self.emit(f"print {variable.text}")

    def function(self, shape: Shape, exact: bool, opening: str = "") -> str:
        name, visible = self.name("f"), self.scope
        self.scope, self.differentiating = [], True
        with self.block(f"def {name}(x)"):
            if opening:
                self.emit(opening)
            self.scope = [Value("x", shape, exact, 3)]
            if self.chance(0.4):
                self.cut(shape)
            if self.chance(0.5):
                results = self.mutations(shape, exact)
            else:
                results = [self.value(self.pick((shape, self.shape())), 3, exact)]
                results.append(self.arithmetic(shape, 2, exact))
            terms = [f"sum({r.text} * {self.fresh(r.shape, True).text})" for r in results]
            self.emit(f"return {' + '.join(terms)}")
        self.scope, self.differentiating = visible, False
        return name

    def transformations(self) -> None:
        shape, exact = self.shape(), self.chance(0.7)
        f = self.function(shape, exact, "seed(1)")  # So that all items draw alike.
        a, b, c = (self.fresh(shape, exact).text for _ in range(3))
        items, slope = f"stack(({a}, {b}, {c}))", f"grad({f})"
        slopes = f"stack(({slope}(x) for x in ({a}, {b}, {c})))"
        pairs = [
            (f"vmap({f})({items})", f"stack(({f}(x) for x in ({a}, {b}, {c})))"),
            (f"vmap({slope})({items})", slopes),
            (f"grad(x => sum(vmap(checkpoint({f}))(x)))({items})", slopes),
            (f"grad(checkpoint({f}))({a})", f"{slope}({a})"),
            (f"vmap(x => jvp({f}, x, {a})[1])({items})", f"vmap(x => sum(x * {a}))({slopes})"),
            (f"vjp({f}, {b})[1](2.0)", f"2 * {slope}({b})"),
            (f"jvp({slope}, {a}, {b})[1]", f"grad(x => sum({slope}(x) * {b}))({a})"),
        ]
        values, each = pairs[0][1], f"i => {f}({items}[i])"
        tables = [
            (f"tabulate({each}, 3)", values),
            (f"tabulate(i => {slope}({items}[i]), 3)", slopes),
            (f"grad(x => sum(tabulate(i => {f}(x[i]), 3)))({items})", slopes),
            (f"vmap(x => tabulate(i => {f}(x), 2))({items})[:, 1]", values),
            (f"jvp(x => tabulate(i => {f}(x), 2), {a}, {b})[1][0]", f"jvp({f}, {a}, {b})[1]"),
        ]
        for pair in self.random.sample(pairs, 2) + self.random.sample(tables, 2):
            self.emit("print ({}, {})".format(*pair))

    def gradient(self) -> None:
        """At an exact point there may be kinks. Elsewhere finite differences must agree."""
        shape, exact = self.shape(), self.chance(0.4)
        point, name = self.fresh(shape, exact), self.function(shape, exact)
        if not exact:
            self.emit(f"print along({name}, {point.text}, {self.fresh(shape, True).text})")
        self.emit(f"print value_and_grad({name})({point.text})")

    def mutations(self, shape: Shape, exact: bool) -> list[Value]:
        variables = []
        for each in (shape, shape, self.shape())[: self.pick((1, 2, 2, 3))]:
            start = self.tame(self.value(each, self.pick((0, 0, 1)), exact))
            variables.append(Value(self.name("v"), each, exact, TAME, mutable=True))
            self.emit(f"var {variables[-1].text} = {start.text}")
            self.scope.append(variables[-1])
        self.statements(variables, 2)
        return variables

    def statements(self, variables: list[Value], depth: int) -> None:
        for _ in range(self.pick((1, 2, 2, 3) if depth == 2 else (1, 2))):
            kinds = [self.assign, self.assign_part, self.assign_part, self.swap, self.accumulate]
            self.pick(kinds + [self.loop, self.loop, self.branch] * (depth > 0))(variables, depth)

    def assign(self, variables: list[Value], depth: int) -> None:
        target = self.pick(variables)
        self.emit(f"{target.text} = {self.tame(self.value(target.shape, 2, target.exact)).text}")

    def accumulate(self, variables: list[Value], depth: int) -> None:
        """A variable takes in work on a row, which may itself use the variable's new value."""
        target = self.pick(variables)
        if self.chance(0.5):
            self.emit(f"{target.text} = 1 - {target.text}")
            more = self.beside(target._replace(bound=TAME + 1), 1, target.exact)
        else:
            more = self.spread((), 1, target.exact)
        most = more.bound + TAME + 1
        total = self.let(f"{target.text} + {more.text}", target.shape, target.exact, most)
        self.emit(f"{target.text} = {self.tame(total).text}")

    def assign_part(self, variables: list[Value], depth: int) -> None:
        target = self.pick(variables)
        if not target.shape or any(size.is_cut or not size.value for size in target.shape):
            return self.assign(variables, depth)
        axis = self.axis(target.shape)
        size = target.shape[axis]
        shorter = Size(f"({size.text} - 1)", size.value - 1)
        match self.pick(("row", "row", "shift", "reverse", "window", "scatter", "prefix")):
            case "row":
                index, other, part = self.index(size), self.index(size), ()
            case "shift":
                (index, other), part = self.random.sample(("1:", ":-1"), 2), (shorter,)
            case "reverse":
                (index, other), part = self.random.sample((":", "::-1"), 2), (size,)
            case "prefix":
                return self.assign_prefix(target, axis)
            case "window":
                half = Size(f"({size.text} // 2)", size.value // 2)
                starts = [self.index(Size(f"({half.text} + 1)", 1), False) for _ in range(2)]
                (index, other), part = (f"{s} : {s} + {half.text}" for s in starts), (half,)
            case _:
                part = (self.size(replaced(target.shape, axis)),)
                index, other = self.ids(size, part), self.ids(size, part)
        shape = replaced(target.shape, axis, *part)
        new = self.value(self.stretchable(shape) if self.chance(0.2) else shape, 1, target.exact)
        old = target.text + at(axis, self.pick((index, other)))
        if self.chance(0.2):
            new = Value(old, shape, target.exact, TAME)
        elif self.chance(0.5):
            new = self.let(f"{old} - {new.text}", shape, target.exact, new.bound + TAME)
        self.emit(f"{target.text}{at(axis, index)} = {self.tame(new).text}")

    def assign_prefix(self, target: Value, axis: int) -> None:
        """The length changes from trip to trip."""
        size = target.shape[axis].text
        length = f"({self.pick([*self.counters, 'trips'])} * 5 + random_int(3)) % ({size} + 1)"
        self.emit(f"let {(n := self.name('n'))} = {length}")
        start, end = at(axis, f":{n}"), at(axis, f"{size} - {n}:")
        more = self.tame(self.value(target.shape, 1, target.exact)).text
        new = f"{target.text}{self.pick((start, end))} - {more}{start}"
        self.emit(
            f"{target.text}{start} = " + (f"({new}) % 7 - 3" if target.exact else f"({new}) / 2")
        )

    def swap(self, variables: list[Value], depth: int) -> None:
        if len(variables) < 2:
            return self.assign(variables, depth)
        first, second = self.random.sample(variables[:2], 2)
        kept = self.tame(self.view(first, first.shape) or first)
        kept = self.let(kept.text, first.shape, first.exact, TAME)
        self.emit(f"{first.text} = {second.text}")
        self.emit(f"{second.text} = {kept.text}")

    def loop(self, variables: list[Value], depth: int) -> None:
        counter = self.name("i")
        is_while = not self.differentiating and self.chance(0.2)
        if is_while:
            self.emit(f"var {counter} = 0")
        span = self.pick(("2", "3", "trips", "trips", "4, 0, -2", "random_int(4)", *self.counters))
        with self.block(
            f"while {counter} < trips" if is_while else f"for {counter} in range({span})"
        ):
            if is_while:
                self.emit(f"{counter} += 1")
            self.counters.append(counter)
            if self.chance(0.4):
                self.cut(self.pick(variables).shape)
            self.statements(variables, depth - 1)
            if not self.differentiating and self.chance(0.2):
                self.emit(f"print {self.pick(self.scope).text}")
                with self.block(f"if {self.condition()}"):
                    self.emit("break" if is_while else self.pick(("break", "continue")))
                self.assign(variables, depth)

    def branch(self, variables: list[Value], depth: int) -> None:
        with self.block(f"if {self.condition()}"):
            self.statements(variables, depth - 1)
        if self.chance(0.5):
            self.lines.pop()
            with self.block("} else"):
                self.statements(variables, depth - 1)

    def condition(self) -> str:
        if self.counters and self.chance(0.5):
            return f"{self.pick(self.counters)} % 2 == {self.pick((0, 1))}"
        return f"{self.value((), 1, True).text} > 0"
