"""Random expressions, each grown backwards from the shape that is wanted.

Rounding must not decide a comparison, so a value is either *exact*, a small whole number that any
order of summing gives alike, or it only ever meets continuous functions. Bounds are tracked to keep
both kinds small.
"""

from __future__ import annotations

import math

from tests.properties.drafts import (
    MOST_ELEMENTS,
    ONE,
    Draft,
    Line,
    Shape,
    Size,
    Value,
    at,
    count_of,
    listed,
    random_tensor,
    replaced,
)

TAME = 8
_LARGEST_EXACT = 2**22


class Expressions(Draft):
    """Each rule gives None where it cannot make the shape."""

    def let(self, text: str, shape: Shape, exact: bool, bound: float) -> Value:
        value = Value(self.name("t"), shape, exact, bound)
        self.emit(f"let {value.text} = {text}", f"let {value.text} = {random_tensor(shape)}")
        self.scope.append(value)
        return value

    def tame(self, x: Value, limit: float = TAME) -> Value:
        if x.bound <= limit:
            return x
        if not x.exact:
            return self.let(f"{x.text} * {2 / x.bound:.3e}", x.shape, False, 2.1)
        form = self.pick(("{} % 7 - 3", "minimum(maximum({}, -3), 3)"))
        return self.let(form.format(x.text), x.shape, True, 3)

    def fresh(self, shape: Shape, exact: bool) -> Value:
        if any(size.is_cut for size in shape):  # The head cannot see such a size.
            return self.let(f"{random_tensor(shape)}{'' if exact else ' * 0.37'}", shape, exact, 3)
        value = Value(self.name("x"), shape, exact, 3)
        self.head.append(
            Line(f"let {value.text} = {random_tensor(shape)}{'' if exact else ' * 0.37'}")
        )
        self.inputs.append(value)
        return value

    def ids(self, limit: Size, shape: Shape) -> str:
        name = self.name("k")
        drawn = f"let {name} = random_int({listed((limit, *shape))})"
        if self.chance(0.3):
            self.emit(f"let {name} = int({self.value(shape, 1, True).text}) % {limit.text}", drawn)
        elif shape and self.chance(0.3):
            thin = tuple(self.pick((size, Size("1", 1))) for size in shape)
            few, zeros = f"random_int({listed((limit, *thin))})", f"full(0.0, {listed(shape)})"
            stretched = self.pick((f"{few} + int({zeros})", f"int({zeros})"))
            self.emit(f"let {name} = {stretched}", drawn)
        else:
            self.emit(drawn)
        return name

    def value(self, shape: Shape, depth: int, exact: bool) -> Value:
        rules = (
            *[self.arithmetic] * 5, *[self.unary] * 3, *[self.reduction] * 3, *[self.product] * 3,
            self.choice, self.normalised, self.permuted, self.reshaped, self.sliced, self.indexed,
            self.joined, self.gathered, self.along_rows, self.windowed, self.spread,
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
            return self.let(random_tensor(shape), shape, True, 3)
        if shape and self.chance(0.1):
            return self.let(f"full({self.pick((0.0, 1.0, -2.0))}, {listed(shape)})", shape, True, 2)
        return self.fresh(shape, exact or self.chance(0.3))

    def view(self, source: Value, shape: Shape) -> Value | None:
        """`source` at this shape, by permuting, cutting, reversing and summing away one axis."""
        left, order = list(range(len(source.shape))), []
        if self.chance(0.3):
            self.random.shuffle(left)
        for size in shape:
            fits = [axis for axis in left if source.shape[axis] in (size, self.wholes.get(size))]
            order += [axis for axis in fits if axis not in order][:1]
        left = [axis for axis in left if axis not in order]
        if len(order) < len(shape) or len(left) > 1:
            return None
        text, bound = source.text, source.bound
        if order + left != sorted(order + left):
            text = f"permute({text}, {', '.join(map(str, order + left))})"
        for axis, size in enumerate(shape):
            if (whole := source.shape[order[axis]]) != size:
                text += at(axis, self.pick((f":{size.text}", f"{whole.text} - {size.text}:")))
        if left:
            size = source.shape[left[0]]
            if size.least and (self.chance(0.5) or bound * size.value > _LARGEST_EXACT):
                text += f"[..., {self.index(size)}]"
            else:
                text, bound = f"sum({text}, axis = -1)", bound * size.value
        if shape and self.chance(0.1):
            text += at(self.axis(shape), "::-1")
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
            return self.let(form.format(self.tame(x).text), shape, False, TAME)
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
            source = replaced(source, axis, self.size(source))
        if len(source) > 5:
            return None
        count = math.prod(source[axis].value for axis in axes)
        filled = all(source[axis].least for axis in axes)
        x = self.tame(self.value(source, depth, exact), _LARGEST_EXACT / max(1, count))
        options = f"axis = {axes[0] if len(axes) == 1 else axes}{', keep = true' * keep}"
        forms = [("sum({}, {})", x.bound * count)] * 3
        if filled and self.may_kink(x):
            forms += [("max({}, {})", x.bound), ("min({}, {})", x.bound)]
        if x.exact:
            forms += [("tensor(any({} > 2, {}))", 1), ("tensor(all({} < 3, {}))", 1)]
            forms += [("tensor(sum(int({}), {}))", x.bound * count)]
            forms += [("tensor(argmax({}, {}))", count)] * (filled and len(axes) == 1)
        if filled and not exact and self.chance(0.3):
            return self.let(f"mean({x.text}, {options})", shape, False, x.bound)
        form, bound = self.pick(forms)
        return self.let(form.format(x.text, options), shape, x.exact, bound)

    def normalised(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        """A value beside its own reduction, as in softmax."""
        if not shape or not shape[axis := self.pick((len(shape) - 1, self.axis(shape)))].least:
            return None
        x, over = self.tame(self.value(shape, depth, exact)), f"axis = {axis}, keep = true"
        if not exact:
            raised = self.let(f"exp({x.text} - max({x.text}, {over}))", shape, False, 1)
            self.scope.pop()  # It has a kink, which the quotient does not.
            return self.let(f"{raised.text} / sum({raised.text}, {over})", shape, False, 1)
        text = f"{x.text} - {self.pick(('sum', 'max', 'min'))}({x.text}, {over})"
        return self.let(text, shape, True, TAME * (shape[axis].value + 1))

    def product(self, shape: Shape, depth: int, exact: bool) -> Value:
        batch, rows, columns = shape[:-2], shape[-2:-1], shape[-1:]
        inner = self.size(max((*batch, *rows), (*batch, *columns), key=count_of))
        if count_of((*shape, inner)) > 200 * MOST_ELEMENTS:
            inner = ONE
        left, right = (*batch, *rows, inner), (*batch, inner, *columns)
        if shape and self.chance(0.15) and count_of((*shape, inner)) <= MOST_ELEMENTS:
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
        if count_of(source) > 2 * MOST_ELEMENTS or len(source) > 5:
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
        both = f"({first.text} * {second.text})", first.value * second.value
        merged = (first if first.is_cut else second).grown(*both)
        source = self.pick(((first, second, *rest), (*rest, merged), (merged, *rest)))
        return self.rearranged(f"reshape({{}}, {listed(shape)})", source, shape, depth, exact)

    def sliced(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if not shape:
            return None
        text, value, *_ = size = shape[axis := self.axis(shape)]
        start = self.index(Size("3", 3), negative=False)
        longer, index = self.pick((
            (size.grown(f"({text} + 2)", value + 2), f"{start} : {start} + {text}"),
            (size.grown(f"({text} + 2)", value + 2), "1:-1"),
            (size.grown(f"({text} * 2)", value * 2), self.pick(("::2", "::-2", f"{text}:"))),
            (size, "::-1"),
        ))  # fmt: skip
        return self.rearranged(
            "{}" + at(axis, index), replaced(shape, axis, longer), shape, depth, exact
        )

    def windowed(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if len(shape) < 2 or not (shape[axis := self.axis(shape[:-1])].least and shape[-1].least):
            return None
        count, length, step, apart = shape[axis], shape[-1], self.pick((1, 2)), self.pick((1, 3))
        text = f"(({count.text} - 1) * {step} + ({length.text} - 1) * {apart} + 1)"
        most = (count.value - 1) * step + (length.value - 1) * apart + 1
        whole = (count if count.is_cut else length).grown(text, most)
        form = f"windows({{}}, {length.text}, {axis}, {step}, {apart})"
        form = f"reshape({form}, {listed(shape)})"
        return self.rearranged(form, replaced(shape[:-1], axis, whole), shape, depth, exact)

    def indexed(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        axis, size = self.axis(shape, 1), self.size(shape, least=1)
        source = (*shape[:axis], size, *shape[axis:])
        return self.rearranged("{}" + at(axis, self.index(size)), source, shape, depth, exact)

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
        return self.rearranged("{}" + at(start, ", ".join(indices)), source, shape, depth, exact)

    def joined(self, shape: Shape, depth: int, exact: bool) -> Value | None:
        if not shape or shape[axis := self.axis(shape)].least < 2:
            return None
        text, value, *_ = shape[axis]
        cut = self.pick((ONE, Size(f"({text} // 2)", value // 2)))
        sizes = self.random.sample((cut, Size(f"({text} - {cut.text})", value - cut.value)), 2)
        x, y = (self.value(replaced(shape, axis, size), depth, exact) for size in sizes)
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

    # Lengths that only the run tells

    def cut(self, axes: Shape = ()) -> Size:
        """A new size for the rest of the block: part of one of `axes`, and often 0 or 1."""
        whole = self.pick([size for size in axes or self.sizes if not size.is_cut] or [ONE])
        filled = whole.value > 0 and self.chance(0.25)
        match self.pick(("counter", "counter", "drawn", "argmax", "count", "element")):
            case "counter" if self.counters:
                number = self.pick(self.counters) + self.pick(("", "", " * 7"))
            case "argmax" if whole.value:
                number = f"argmax({self.leaf((whole,), True).text}, axis = 0)"
            case "count":
                number = f"sum(int({self.leaf((whole,), True).text} > {self.pick((0, 2))}))"
            case "element":
                number = f"int(relu({self.leaf((), True).text}))"
            case _:
                number = f"random_int({self.pick((1, 2, 2, whole.value + 1))})"
        if filled:
            length = f"{number} % {whole.text} + 1"
        else:
            length = self.pick(
                (f"{number} % ({whole.text} + 1)", f"minimum({number}, {whole.text})")
            )
        size = Size(self.name("n"), whole.value, True, filled)
        self.emit(f"let {size.text} = len(arange({whole.text})[:{length}])")
        self.sizes += [size] * 2
        self.wholes[size] = whole
        return size

    def spread(self, shape: Shape, depth: int, exact: bool) -> Value:
        low = self.tame(self.arithmetic(shape, depth, exact))
        if self.counters:  # Or else it may be lifted out of the loop, and away from the work.
            text = f"{low.text} + {self.pick(self.counters)}"
            low = self.let(text, shape, low.exact, low.bound + 4)
        return self.beside(low, depth, exact)

    def beside(self, low: Value, depth: int, exact: bool) -> Value:
        """`low` goes into work on rows that have one more axis, and is needed again after it."""
        size = self.cut() if self.chance(0.6) else self.size(low.shape)
        shape = (*low.shape, size)
        if count_of(shape) > MOST_ELEMENTS or len(shape) > 5:
            return low
        row = self.tame(self.value(shape, depth, exact))
        exact, bound = low.exact and row.exact, (low.bound + 1) * (row.bound + 1)
        text = f"{row.text} {self.pick('+-*')} {low.text}{'[..., none]' * bool(low.shape)}"
        work = self.let(text, shape, exact, bound)
        if not self.differentiating and self.chance(0.4):
            self.emit(f"print {work.text}")
        work = self.tame(work)
        forms = [("sum({}, axis = -1)", 1), ("sum({}[..., ::-1], axis = -1)", 1)]
        forms += [("sum(cumsum({}, axis = -1), axis = -1)", size.value)] * (size.value < 500)
        forms += [("sum(sort({}, axis = -1), axis = -1)", 1)] * self.may_kink(work)
        forms += [(f"{{}} @ full(1.0, {size.text})", 1)]
        form, times = self.pick(forms)
        bound = work.bound * size.value * times + low.bound
        return self.let(f"{form.format(work.text)} + {low.text}", low.shape, exact, bound)
