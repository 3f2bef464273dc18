"""Random well-shaped programs.

An expression is grown backwards from the shape that is wanted. Rounding must not decide a
comparison, so a value is either *exact*, a small whole number that any order of summing gives
alike, or it only ever meets continuous functions. Bounds are tracked to keep both kinds small.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

_EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65)
_LARGE = (127, 130, 257, 400, 1030, 4100)
_MOST_ELEMENTS = 150_000
_TAME = 8
_LARGEST_EXACT = 2**22


class Size(NamedTuple):
    text: str
    value: int


Shape = tuple[Size, ...]
ONE = Size("1", 1)


class Value(NamedTuple):
    text: str
    shape: Shape
    exact: bool
    bound: float
    mutable: bool = False


class Line(NamedTuple):
    text: str
    simpler: str = ""
    """What a shrinker may try in its place."""


def program(seed: int) -> list[Line]:
    return _Generator(seed).program()


def transformed(seed: int) -> list[Line]:
    """Every two things that it prints should be equal."""
    return _Generator(seed).program(transformed=True)


def _count(shape: Shape) -> int:
    return math.prod(max(1, size.value) for size in shape)


def _listed(shape: Shape) -> str:
    return ", ".join(size.text for size in shape)


def _drawn(shape: Shape) -> str:
    return f"tensor(random_int({_listed((Size('7', 7), *shape))}) - 3)"


def _with(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _at(axis: int, index: str) -> str:
    return f"[{':, ' * axis}{index}]"


class _Generator:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.pick = self.random.choice
        self.head: list[Line] = []
        self.lines: list[Line] = []
        self.sizes: list[Size] = []
        self.inputs: list[Value] = []
        self.scope: list[Value] = []
        self.counters: list[str] = []
        self.names = 0
        self.nesting = 0
        self.differentiating = False

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, text: str, simpler: str = "") -> None:
        indent = "  " * self.nesting
        self.lines.append(Line(indent + text, simpler and indent + simpler))

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.emit(opening + " {")
        visible, counters = list(self.scope), list(self.counters)
        self.nesting += 1
        yield
        self.nesting -= 1
        self.scope, self.counters = visible, counters
        self.emit("}")

    def program(self, transformed: bool = False) -> list[Line]:
        if self.chance(0.5):
            self.head.append(Line("precision f32"))
        late, large = self.pick((0, 0, 0.5, 1)), self.pick((0, 0, 0.5))
        # With few sizes to choose from, more values fit together, and more memory is reused.
        for name in self.pick(("a", "ab", "abcd", "abcd")):
            value = self.pick(_LARGE if self.chance(large) else _EDGES) * (not self.chance(0.025))
            keyword = "param" if self.chance(late) else "const"
            text = f"{keyword} {name} = {value}"
            if self.chance(0.25):  # A size that varies, under a bound that it may reach.
                room = value + self.pick((0, 1, 20))
                text = f"let {name} = len(arange({room})[:random_int(1) + {value}])"
            self.head.append(Line(text, f"const {name} = {value}"))
            self.sizes.append(Size(name, value))
        self.head.append(Line(f"param trips = {self.pick((0, 1, 2, 3, 3))}"))
        self.head.append(Line("def along(f, x, direction) = sum(grad(f)(x) * direction)"))
        for _ in range(1 if transformed else self.pick((1, 2))):
            usual = self.formula, self.procedure, self.gradient
            self.pick([self.transformations] if transformed else usual)()
        return self.head + self.lines

    # Shapes

    def size(self, beside: Shape, least: int = 0) -> Size:
        fitting = [s for s in self.sizes if _count((*beside, s)) <= _MOST_ELEMENTS]
        return self.pick([s for s in fitting if s.value >= least] or [ONE])

    def shape(self) -> Shape:
        shape: Shape = ()
        for _ in range(self.pick((0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4))):
            shape += (ONE if self.chance(0.08) else self.size(shape),)
        return shape

    def axis(self, shape: Shape, extra: int = 0) -> int:
        return self.random.randrange(len(shape) + extra)

    # Statements

    def formula(self) -> None:
        for _ in range(self.pick((1, 2))):
            self.emit(f"print {self.value(self.shape(), 4, self.chance(0.5)).text}")
        if self.scope and self.chance(0.5):
            self.emit(f"print {self.pick(self.scope).text}")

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
        for pair in self.random.sample(pairs, 3):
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
            variables.append(Value(self.name("v"), each, exact, _TAME, mutable=True))
            self.emit(f"var {variables[-1].text} = {start.text}")
            self.scope.append(variables[-1])
        self.statements(variables, 2)
        return variables

    def statements(self, variables: list[Value], depth: int) -> None:
        for _ in range(self.pick((1, 2, 2, 3) if depth == 2 else (1, 2))):
            kinds = [self.assign, self.assign_part, self.assign_part, self.swap]
            self.pick(kinds + [self.loop, self.loop, self.branch] * (depth > 0))(variables, depth)

    def assign(self, variables: list[Value], depth: int) -> None:
        target = self.pick(variables)
        self.emit(f"{target.text} = {self.tame(self.value(target.shape, 2, target.exact)).text}")

    def assign_part(self, variables: list[Value], depth: int) -> None:
        target = self.pick(variables)
        if not target.shape or not all(size.value for size in target.shape):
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
                part = (self.size(_with(target.shape, axis)),)
                index, other = self.ids(size, part), self.ids(size, part)
        shape = _with(target.shape, axis, *part)
        new = self.value(self.stretchable(shape) if self.chance(0.2) else shape, 1, target.exact)
        old = target.text + _at(axis, self.pick((index, other)))
        if self.chance(0.2):
            new = Value(old, shape, target.exact, _TAME)
        elif self.chance(0.5):
            new = self.let(f"{old} - {new.text}", shape, target.exact, new.bound + _TAME)
        self.emit(f"{target.text}{_at(axis, index)} = {self.tame(new).text}")

    def assign_prefix(self, target: Value, axis: int) -> None:
        """The length changes from trip to trip."""
        size = target.shape[axis].text
        length = f"({self.pick([*self.counters, 'trips'])} * 5 + random_int(3)) % ({size} + 1)"
        self.emit(f"let {(n := self.name('n'))} = {length}")
        start, end = _at(axis, f":{n}"), _at(axis, f"{size} - {n}:")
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
        kept = self.let(kept.text, first.shape, first.exact, _TAME)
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

    def index(self, size: Size, negative: bool = True) -> str:
        moving = [f"{counter} % {size.text}" for counter in (*self.counters * 3, "trips")]
        return self.pick(["0", *moving, *["-1"] * negative])

    def ids(self, limit: Size, shape: Shape) -> str:
        name = self.name("k")
        drawn = f"let {name} = random_int({_listed((limit, *shape))})"
        if self.chance(0.3):
            self.emit(f"let {name} = int({self.value(shape, 1, True).text}) % {limit.text}", drawn)
        elif shape and self.chance(0.3):
            thin = tuple(self.pick((size, Size("1", 1))) for size in shape)
            few, zeros = f"random_int({_listed((limit, *thin))})", f"full(0.0, {_listed(shape)})"
            stretched = self.pick((f"{few} + int({zeros})", f"int({zeros})"))
            self.emit(f"let {name} = {stretched}", drawn)
        else:
            self.emit(drawn)
        return name

    # Expressions. Each rule gives None where it cannot make the shape.

    def let(self, text: str, shape: Shape, exact: bool, bound: float) -> Value:
        value = Value(self.name("t"), shape, exact, bound)
        self.emit(f"let {value.text} = {text}", f"let {value.text} = {_drawn(shape)}")
        self.scope.append(value)
        return value

    def tame(self, x: Value, limit: float = _TAME) -> Value:
        if x.bound <= limit:
            return x
        if not x.exact:
            return self.let(f"{x.text} * {2 / x.bound:.3e}", x.shape, False, 2.1)
        form = self.pick(("{} % 7 - 3", "minimum(maximum({}, -3), 3)"))
        return self.let(form.format(x.text), x.shape, True, 3)

    def fresh(self, shape: Shape, exact: bool) -> Value:
        value = Value(self.name("x"), shape, exact, 3)
        self.head.append(Line(f"let {value.text} = {_drawn(shape)}{'' if exact else ' * 0.37'}"))
        self.inputs.append(value)
        return value

    def value(self, shape: Shape, depth: int, exact: bool) -> Value:
        rules = (
            *[self.arithmetic] * 5, *[self.unary] * 3, *[self.reduction] * 3, *[self.product] * 3,
            self.choice, self.normalised, self.permuted, self.reshaped, self.sliced, self.indexed,
            self.joined, self.gathered, self.along_rows, self.windowed,
        )  # fmt: skip
        while depth > 0 and not self.chance(0.1):
            if made := self.pick(rules)(shape, depth - 1, exact):
                return self.tame(made, 2000 if made.exact else 30)
        return self.leaf(shape, exact)

    def leaf(self, shape: Shape, exact: bool) -> Value:
        wanted = [v for v in self.scope if v.mutable or v.text == "x"] * 4 + self.scope
        for pool, probability in ((wanted, 0.85), (self.inputs, 0.4)):
            if self.chance(probability):
                for source in self.random.sample(pool, len(pool)):
                    if source.exact >= exact and (seen := self.view(source, shape)):
                        return seen
        if self.chance(0.1):
            return self.let(_drawn(shape), shape, True, 3)
        if shape and self.chance(0.1):
            return self.let(
                f"full({self.pick((0.0, 1.0, -2.0))}, {_listed(shape)})", shape, True, 2
            )
        return self.fresh(shape, exact or self.chance(0.3))

    def view(self, source: Value, shape: Shape) -> Value | None:
        """`source` at this shape, by permuting, reversing and summing away one axis."""
        left, order = list(range(len(source.shape))), []
        if self.chance(0.3):
            self.random.shuffle(left)
        for size in shape:
            order += [axis for axis in left if source.shape[axis] == size and axis not in order][:1]
        left = [axis for axis in left if axis not in order]
        if len(order) < len(shape) or len(left) > 1:
            return None
        text, bound = source.text, source.bound
        if order + left != sorted(order + left):
            text = f"permute({text}, {', '.join(map(str, order + left))})"
        if left:
            size = source.shape[left[0]]
            if size.value and (self.chance(0.5) or bound * size.value > _LARGEST_EXACT):
                text += f"[..., {self.index(size)}]"
            else:
                text, bound = f"sum({text}, axis = -1)", bound * size.value
        if shape and self.chance(0.1):
            text += _at(self.axis(shape), "::-1")
        if text == source.text:
            return source
        return self.tame(self.let(text, shape, source.exact, bound), 2000 if source.exact else 30)

    def stretchable(self, shape: Shape) -> Shape:
        kept = shape[self.axis(shape, 1) :] if self.chance(0.5) else shape
        return tuple(ONE if self.chance(0.4) else size for size in kept)

    def may_kink(self, *values: Value) -> bool:
        return not self.differentiating or all(value.exact for value in values)

    def arithmetic(self, shape: Shape, depth: int, exact: bool) -> Value:
        other = self.stretchable(shape) if self.chance(0.4) else shape
        x, y = self.random.sample([self.value(s, depth, exact) for s in (shape, other)], 2)
        added, most = x.bound + y.bound, max(x.bound, y.bound)
        forms = [("{} + {}", added), ("{} - {}", added), ("{} * {}", x.bound * y.bound)] * 2
        if self.may_kink(x, y):
            forms += [("maximum({}, {})", most), ("minimum({}, {})", most)]
        if not exact and self.chance(0.15):
            return self.let(f"{x.text} / ({y.text} ** 2 + 1)", shape, False, x.bound)
        form, bound = self.pick(forms)
        return self.let(form.format(x.text, y.text), shape, x.exact and y.exact, bound)

    def unary(self, shape: Shape, depth: int, exact: bool) -> Value:
        x = self.value(shape, depth, exact)
        if not exact and self.chance(0.7):
            form = self.pick((
                "tanh({})", "sigmoid({})", "erf({})", "sin({})", "cos({})", "exp({} / 4)",
                "log({} ** 2 + 1)", "log1p({} ** 2)", "sqrt({} ** 2 + 1)", "({} ** 2 + 1) ** 0.3",
            ))  # fmt: skip
            return self.let(form.format(self.tame(x).text), shape, False, _TAME)
        forms = ["-{}", "1 - {}", "{} * 2"] + ["relu({})", "abs({})"] * self.may_kink(x)
        if x.exact:
            forms += ["floor({} / 2)", "round({} / 2)", "{} // 3", "tensor(int({}) // -3)"]
        return self.let(self.pick(forms).format(x.text), shape, x.exact, 2 * x.bound + 1)

    def choice(self, shape: Shape, depth: int, exact: bool) -> Value:
        shapes = self.random.sample([shape, self.stretchable(shape), self.stretchable(shape)], 3)
        test = f"{self.value(shapes[0], depth, True).text} {self.pick(('<', '>=', '==', '!='))} 1"
        x, y = self.value(shapes[1], depth, exact), self.leaf(shapes[2], exact)
        text = f"where({test}, {x.text}, {y.text})"
        return self.let(text, shape, x.exact and y.exact, max(x.bound, y.bound))

    def reduction(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        keep = ONE in shape
        marked = [(size, size == ONE) for size in shape]
        for _ in range(0 if keep else self.pick((1, 1, 1, 2))):
            marked.insert(self.random.randint(0, len(marked)), (ONE, True))
        axes = tuple(axis for axis, (_, reduced) in enumerate(marked) if reduced)
        source = tuple(size for size, _ in marked)
        for axis in axes:
            source = _with(source, axis, self.size(source))
        if len(source) > 5:
            return None
        count = math.prod(source[axis].value for axis in axes)
        x = self.tame(self.value(source, depth, exact), _LARGEST_EXACT / max(1, count))
        options = f"axis = {axes[0] if len(axes) == 1 else axes}{', keep = true' * keep}"
        forms = [("sum({}, {})", x.bound * count)] * 3
        if count and self.may_kink(x):
            forms += [("max({}, {})", x.bound), ("min({}, {})", x.bound)]
        if x.exact:
            forms += [("tensor(any({} > 2, {}))", 1), ("tensor(all({} < 3, {}))", 1)]
            forms += [("tensor(sum(int({}), {}))", x.bound * count)]
            forms += [("tensor(argmax({}, {}))", count)] * (count > 0 and len(axes) == 1)
        if count and not exact and self.chance(0.3):
            return self.let(f"mean({x.text}, {options})", shape, False, x.bound)
        form, bound = self.pick(forms)
        return self.let(form.format(x.text, options), shape, x.exact, bound)

    def normalised(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        """A value beside its own reduction, as in softmax."""
        if not shape or not shape[axis := self.pick((len(shape) - 1, self.axis(shape)))].value:
            return None
        x, over = self.tame(self.value(shape, depth, exact)), f"axis = {axis}, keep = true"
        if not exact:
            raised = self.let(f"exp({x.text} - max({x.text}, {over}))", shape, False, 1)
            self.scope.pop()  # It has a kink, which the quotient does not.
            return self.let(f"{raised.text} / sum({raised.text}, {over})", shape, False, 1)
        text = f"{x.text} - {self.pick(('sum', 'max', 'min'))}({x.text}, {over})"
        return self.let(text, shape, True, _TAME * (shape[axis].value + 1))

    def product(self, shape: Shape, depth: int, exact: bool) -> Value:
        batch, rows, columns = shape[:-2], shape[-2:-1], shape[-1:]
        inner = self.size(max((*batch, *rows), (*batch, *columns), key=_count))
        if _count((*shape, inner)) > 200 * _MOST_ELEMENTS:
            inner = ONE
        left, right = (*batch, *rows, inner), (*batch, inner, *columns)
        if shape and self.chance(0.15) and _count((*shape, inner)) <= _MOST_ELEMENTS:
            by_vector, of_vector = (*shape, inner), (*shape[:-1], inner, *columns)
            left, right = self.pick(((by_vector, (inner,)), ((inner,), of_vector)))
        elif batch and self.chance(0.5):
            left, right = self.pick(
                ((left, right[-2:]), (left[-2:], right), (left, (ONE, *right[1:])))
            )
        x, y = self.factor(left, depth, exact), self.factor(right, depth // 2, exact)
        bound = x.bound * y.bound * (inner.value if x.exact and y.exact else inner.value**0.5)
        return self.let(f"{x.text} @ {y.text}", shape, x.exact and y.exact, bound)

    def factor(self, shape: Shape, depth: int, exact: bool) -> Value:
        if len(shape) < 2 or self.chance(0.65):
            return self.tame(self.value(shape, depth, exact))
        x = self.tame(self.value((*shape[:-2], shape[-1], shape[-2]), depth, exact))
        return x._replace(text=f"transpose({x.text})", shape=shape)

    def rearranged(
        self, form: str, source: Shape, shape: Shape, depth: int, exact: bool
    ) -> Value | None:
        if _count(source) > 2 * _MOST_ELEMENTS or len(source) > 5:
            return None
        x = self.value(source, depth, exact)
        return self.let(form.format(x.text), shape, x.exact, x.bound)

    def permuted(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if len(shape) < 2:
            return None
        order = self.random.sample(range(len(shape)), len(shape))
        source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
        form = f"permute({{}}, {', '.join(map(str, order))})"
        return self.rearranged(form, source, shape, depth, exact)

    def reshaped(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if len(shape) < 2:
            return None
        first, second, *rest = self.random.sample(shape, len(shape))
        merged = Size(f"({first.text} * {second.text})", first.value * second.value)
        source = self.pick(((first, second, *rest), (*rest, merged), (merged, *rest)))
        return self.rearranged(f"reshape({{}}, {_listed(shape)})", source, shape, depth, exact)

    def sliced(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if not shape:
            return None
        text, value = shape[axis := self.axis(shape)]
        start = self.index(Size("3", 3), negative=False)
        longer, index = self.pick((
            (Size(f"({text} + 2)", value + 2), f"{start} : {start} + {text}"),
            (Size(f"({text} + 2)", value + 2), "1:-1"),
            (Size(f"({text} * 2)", value * 2), self.pick(("::2", "::-2", f"{text}:"))),
            (shape[axis], "::-1"),
        ))  # fmt: skip
        return self.rearranged(
            "{}" + _at(axis, index), _with(shape, axis, longer), shape, depth, exact
        )

    def windowed(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if len(shape) < 2 or not (shape[axis := self.axis(shape[:-1])].value and shape[-1].value):
            return None
        count, length, step, apart = shape[axis], shape[-1], self.pick((1, 2)), self.pick((1, 3))
        text = f"(({count.text} - 1) * {step} + ({length.text} - 1) * {apart} + 1)"
        whole = Size(text, (count.value - 1) * step + (length.value - 1) * apart + 1)
        form = f"windows({{}}, {length.text}, {axis}, {step}, {apart})"
        form = f"reshape({form}, {_listed(shape)})"
        return self.rearranged(form, _with(shape[:-1], axis, whole), shape, depth, exact)

    def indexed(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        axis, size = self.axis(shape, 1), self.size(shape, least=1)
        source = (*shape[:axis], size, *shape[axis:])
        return self.rearranged("{}" + _at(axis, self.index(size)), source, shape, depth, exact)

    def gathered(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if not shape:
            return None
        start = self.axis(shape)
        stop = self.random.randint(start + 1, len(shape))
        source, indices = (*shape[:start], *shape[stop:]), []
        for place in range(start, start + self.pick((1, 1, 2))):
            size = self.size(source, least=1)
            source = (*source[:place], size, *source[place:])
            indices.append(self.ids(size, shape[start:stop]))
        return self.rearranged("{}" + _at(start, ", ".join(indices)), source, shape, depth, exact)

    def joined(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if not shape or shape[axis := self.axis(shape)].value < 2:
            return None
        text, value = shape[axis]
        cut = self.pick((ONE, Size(f"({text} // 2)", value // 2)))
        sizes = self.random.sample((cut, Size(f"({text} - {cut.text})", value - cut.value)), 2)
        x, y = (self.value(_with(shape, axis, size), depth, exact) for size in sizes)
        joined = f"concat(({x.text}, {y.text}), axis = {axis})"
        return self.let(joined, shape, x.exact and y.exact, max(x.bound, y.bound))

    def along_rows(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if not shape:
            return None
        axis, x = self.axis(shape), self.tame(self.value(shape, depth, exact))
        forms = [("cumsum({}, axis = {})", x.bound * shape[axis].value)]
        forms += [("sort({}, axis = {})", x.bound)] * self.may_kink(x)
        forms += [("tensor(argsort({}, axis = {}))", shape[axis].value)] * x.exact
        form, bound = self.pick(forms)
        return self.let(form.format(x.text, axis), shape, x.exact, bound)
