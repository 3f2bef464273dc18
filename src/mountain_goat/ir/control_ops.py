"""Operations with regions, and operations that the outside world can see."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import NamedTuple, cast

from xdsl.dialects import builtin
from xdsl.ir import Block
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove, IsTerminator

from mountain_goat.abi import requests
from mountain_goat.formats import FORMATS
from mountain_goat.ir.known import size_of
from mountain_goat.ir.operation import Integers, Op, SizeAttr
from mountain_goat.ir.sizes import product
from mountain_goat.ir.types import BOOL, INT, Narrowness, Type, Value, type_of


@irdl_op_definition
class Yield(Op):
    name = "mg.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator())

    def verify_(self) -> None:
        self.require(isinstance(self.parent_op(), RegionOp), "must end a region of the dialect")


def yielded(block: Block) -> list[Value]:
    assert block.last_op is not None
    return list(block.last_op.operands)


def types_of(values: Sequence[Value]) -> list[Type]:
    """Without their formats, as a region takes and gives values unless it says otherwise."""
    return [type_of(value).wide for value in values]


class RegionOp(Op):
    outputs = var_result_def()

    def verify_block(self, block: Block, takes: list[Type], gives: list[Type]) -> None:
        self.require(isinstance(block.last_op, Yield), "a region must end in mg.yield")
        self.require_types(block.args, takes, "the region's arguments")
        self.require_types(yielded(block), gives, "the yielded values")


@irdl_op_definition
class Function(RegionOp):
    """A whole program or one exported def. Every call has been inlined."""

    name = "mg.function"
    sym_name = prop_def(builtin.StringAttr)
    body = region_def("single_block")
    stored = opt_prop_def(builtin.StringAttr)
    """The formats of the results, with commas between. A tensor that has one is opaque to the
    caller, who only makes room for it and hands it on."""
    updated = opt_prop_def(Integers)
    """The arguments that change in place. The first results are their new values."""
    traits = traits_def(IsolatedFromAbove())

    @property
    def argument_types(self) -> list[Type]:
        return list(map(type_of, self.body.block.args))

    @property
    def returned_types(self) -> list[Type]:
        stated = chain(self.stored.data.split(",") if self.stored else (), repeat(""))
        return [
            type._replace(narrow=Narrowness(FORMATS[name])) if name else type
            for type, name in zip(types_of(yielded(self.body.block)), stated)
        ]

    @property
    def in_place(self) -> Sequence[int]:
        return self.updated.get_values() if self.updated else ()

    def verify_(self) -> None:
        block = self.body.block
        self.require(not self.outputs, "has no results of its own")
        self.verify_block(block, types_of(block.args), types_of(yielded(block)))


@irdl_op_definition
class For(RegionOp):
    """Run `body(counter, state...) -> state...` with the counter from 0 up to `trips`."""

    name = "mg.for"
    trips = operand_def()
    initial = var_operand_def()
    body = region_def("single_block")

    def verify_(self) -> None:
        state = types_of(self.initial)
        self.require(type_of(self.trips) == Type(INT), "the trip count must be a rank-0 int")
        self.require_types(self.outputs, state, "the results and the initial state")
        self.verify_block(self.body.block, [Type(INT), *state], state)


@irdl_op_definition
class While(RegionOp):
    """Run `body(state...) -> again, state...` once, and then for as long as it says `again`."""

    name = "mg.while"
    initial = var_operand_def()
    body = region_def("single_block")

    def verify_(self) -> None:
        state = types_of(self.initial)
        self.require_types(self.outputs, state, "the results and the initial state")
        self.verify_block(self.body.block, state, [Type(BOOL), *state])


def carried(loop: For | While) -> tuple[Sequence[Value], Sequence[Value]]:
    """The loop's state as its body receives it, and as the body hands it on."""
    block = loop.body.block
    if isinstance(loop, For):
        return block.args[1:], yielded(block)
    return block.args, yielded(block)[1:]


class Body(NamedTuple):
    """One of a `ForEach`'s regions. A *column* has a value for each of the trips that it serves."""

    block: Block
    state: Sequence[Value]
    following: Sequence[Value]
    items: list[tuple[Value, Sequence[Value]]]
    """Each of its other arguments, and the column of operands that it stands for."""
    gives: list[tuple[Value, Sequence[Value]]]
    """Each other value that it yields, and the column of results that it becomes."""


@irdl_op_definition
class ForEach(RegionOp):
    """A loop over a tuple, such as a model's layers. Trip i runs the region `order[i]`, as
    `body(state..., items...) -> state..., results...`, with items and results of its own.

    Operands and results both start with the state. The columns follow, region by region."""

    name = "mg.for_each"
    inputs = var_operand_def()
    alternatives = var_region_def("single_block")
    order = prop_def(Integers)
    carries = prop_def(SizeAttr)

    @property
    def initial(self) -> Sequence[Value]:
        return self.inputs[: cast(int, self.carries.data)]

    @property
    def bodies(self) -> list[Body]:
        count, order, found = len(self.initial), self.order.get_values(), []
        operands, results = iter(self.inputs[count:]), iter(self.outputs[count:])
        for number, region in enumerate(self.regions):
            block, trips = region.block, order.count(number)
            takes, gives = block.args, yielded(block)
            items = [(x, list(islice(operands, trips))) for x in takes[count:]]
            columns = [(x, list(islice(results, trips))) for x in gives[count:]]
            found.append(Body(block, takes[:count], gives[:count], [*items], [*columns]))
        return found

    def trips(self) -> Iterator[tuple[Block, list[Value], list[Value]]]:
        """In order, the block that each runs, its items, and its results."""
        bodies, done = self.bodies, [0] * len(self.regions)
        for number in self.order.get_values():
            body, row = bodies[number], done[number]
            done[number] += 1
            yield body.block, [x[row] for _, x in body.items], [x[row] for _, x in body.gives]

    def flows(self) -> Iterator[tuple[Value, Value]]:
        """The dataflow edges, as (source, target). All state flows through the final state."""
        yield from zip(self.initial, self.outputs)
        for body in self.bodies:
            yield from (*zip(body.following, self.outputs), *zip(self.outputs, body.state))
            yield from ((x, argument) for argument, column in body.items for x in column)
            yield from ((value, x) for value, column in body.gives for x in column)

    def verify_(self) -> None:
        state, order = types_of(self.initial), self.order.get_values()
        self.require(set(order) == set(range(len(self.regions))), "each region needs a trip")
        self.require_types(self.outputs[: len(state)], state, "the results and the initial state")
        for number, body in enumerate(self.bodies):
            lengths = {len(column) for _, column in (*body.items, *body.gives)}
            self.require(lengths <= {order.count(number)}, "a column needs a value for each trip")
        for block, items, results in self.trips():
            self.verify_block(block, state + types_of(items), state + types_of(results))


@irdl_op_definition
class If(RegionOp):
    name = "mg.if"
    condition = operand_def()
    then = region_def("single_block")
    otherwise = region_def("single_block")

    def verify_(self) -> None:
        self.require(type_of(self.condition) == Type(BOOL), "the condition must be a rank-0 bool")
        for region in self.regions:
            self.verify_block(region.block, [], types_of(self.outputs))


@irdl_op_definition
class Tabulate(RegionOp):
    """Run `body(indices...)` for every index below the `counts`, which are sizes, in any order,
    and stack what it gives. Its only effects are checks."""

    name = "mg.tabulate"
    counts = var_operand_def()
    body = region_def("single_block")

    @staticmethod
    def output_types(counts: Sequence[Value], gives: list[Type]) -> list[Type]:
        leading = tuple(size_of(count) or 0 for count in counts)
        return [Type(element, leading + shape) for element, shape, _ in gives]

    def verify_(self) -> None:
        block = self.body.block
        self.require(all(size_of(x) is not None for x in self.counts), "the counts must be sizes")
        self.require(isinstance(block.last_op, Yield), "a region must end in mg.yield")
        self.require_types(block.args, types_of(self.counts), "the indices and the counts")
        stacked = self.output_types(self.counts, types_of(yielded(block)))
        self.require_types(self.outputs, stacked, "the results")


class Transform(RegionOp):
    """A region that `transforms` replaces with ordinary operations."""

    inputs = var_operand_def()
    body = region_def("single_block")

    @staticmethod
    def output_types(inputs: list[Type], gives: list[Type]) -> list[Type]:
        return gives

    @staticmethod
    def argument_types(inputs: list[Type]) -> list[Type]:
        return inputs

    def check(self, inputs: list[Type], gives: list[Type]) -> None:
        pass

    def verify_(self) -> None:
        block, inputs = self.body.block, types_of(self.inputs)
        self.require(isinstance(block.last_op, Yield), "a region must end in mg.yield")
        gives = types_of(yielded(block))
        self.check(inputs, gives)
        self.require_types(block.args, self.argument_types(inputs), "the region's arguments")
        self.require_types(self.outputs, self.output_types(inputs, gives), "the results")


@irdl_op_definition
class Grad(Transform):
    """Run `body(inputs...) -> loss, extras...`, and give those followed by d loss / d inputs."""

    name = "mg.grad"

    @staticmethod
    def output_types(inputs: list[Type], gives: list[Type]) -> list[Type]:
        return gives + inputs

    def check(self, inputs: list[Type], gives: list[Type]) -> None:
        self.require(gives, "must give a loss")
        element, shape, _ = gives[0]
        self.require(element.is_real and product(shape) == 1, "the loss must be one real")
        self.require(all(type.element.is_real for type in inputs), "the arguments must be reals")


@irdl_op_definition
class Jvp(Transform):
    """The inputs are a point and then a direction. Gives what the body does at that point, and
    then the derivative of each of those."""

    name = "mg.jvp"

    @staticmethod
    def output_types(inputs: list[Type], gives: list[Type]) -> list[Type]:
        return gives * 2

    @staticmethod
    def argument_types(inputs: list[Type]) -> list[Type]:
        return inputs[: len(inputs) // 2]

    def check(self, inputs: list[Type], gives: list[Type]) -> None:
        self.require(inputs == self.argument_types(inputs) * 2, "needs a direction for each input")


@irdl_op_definition
class Vmap(Transform):
    """Run the body on each item along the inputs' first axis, and stack what it gives."""

    name = "mg.vmap"

    @staticmethod
    def output_types(inputs: list[Type], gives: list[Type]) -> list[Type]:
        return [Type(element, inputs[0].shape[:1] + shape) for element, shape, _ in gives]

    @staticmethod
    def argument_types(inputs: list[Type]) -> list[Type]:
        return [Type(element, shape[1:]) for element, shape, _ in inputs]

    def check(self, inputs: list[Type], gives: list[Type]) -> None:
        firsts = {shape[:1] for _, shape, _ in inputs}
        self.require(len(firsts) == 1 and () not in firsts, "the inputs need one first axis")


@irdl_op_definition
class Checkpoint(Transform):
    """Run the body. A backward pass runs it again, and so keeps none of its values."""

    name = "mg.checkpoint"

    def check(self, inputs: list[Type], gives: list[Type]) -> None:
        self.require(not inputs, "takes no inputs")


class Custom(Transform):
    """Run the body. The inputs' gradient is `backward(upstreams..., results..., inputs...)`."""

    body = region_def("single_block")
    backward = region_def("single_block")

    def check(self, inputs: list[Type], gives: list[Type]) -> None:
        self.verify_block(self.backward.block, gives * 2 + inputs, inputs)


@irdl_op_definition
class CustomGrad(Custom):
    """The rule is all that is known, so forward mode cannot go through it."""

    name = "mg.custom_grad"


@irdl_op_definition
class ExactGrad(Custom):
    """The rule is the body's true derivative, so forward mode can differentiate the body."""

    name = "mg.exact_grad"


class Host(Op):
    """A call to whatever runs the program. `details` spells out its request, for readers."""

    inputs = var_operand_def()
    outputs = var_result_def()
    details = prop_def(builtin.StringAttr)

    @property
    def request(self) -> requests.Request:
        """Like a site, it is absent from IR that was parsed, which is never run."""
        request: requests.Request = self.__dict__["request"]
        return request

    def verify_(self) -> None:
        try:
            is_object = isinstance(json.loads(self.details.data), dict)
        except ValueError:
            is_object = False
        self.require(is_object, "the details must be a JSON object")
        types_of([*self.inputs, *self.outputs])


@irdl_op_definition
class Print(Host):
    name = "mg.print"


@irdl_op_definition
class Save(Host):
    name = "mg.save"


@irdl_op_definition
class Read(Host):
    """Values from outside: a file, a param or a string."""

    name = "mg.read"


@irdl_op_definition
class Check(Host):
    """Stop the program unless the first operand is true. The others are figures for the message."""

    name = "mg.check"

    def verify_(self) -> None:
        super().verify_()
        self.require_types(self.inputs[:1], [Type(BOOL)], "the condition and a rank-0 bool")
        self.require(not self.outputs, "has no results")


def does_io(op: Op) -> bool:
    """Whether `op` calls the host for anything but a check."""
    return isinstance(op, Host) and not isinstance(op, Check)


def host_kind(request: requests.Request) -> type[Host]:
    if isinstance(request, requests.Save | requests.WriteFile):
        return Save
    if isinstance(request, requests.Print):
        return Print
    return Check if isinstance(request, requests.Check) else Read


def details_of(request: requests.Request) -> builtin.StringAttr:
    def fields(part: object) -> dict[str, object]:
        return {name: value for name, value in vars(part).items() if name != "failure"}

    details = {"request": type(request).__name__, **fields(request)}
    return builtin.StringAttr(json.dumps(details, default=fields))


CONTROL_OPS: list[type[Op]] = [Yield, Function, For, While, ForEach, If, Print, Save, Read, Check]
CONTROL_OPS += [Grad, Jvp, Vmap, Checkpoint, CustomGrad, ExactGrad, Tabulate]
