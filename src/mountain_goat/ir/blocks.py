"""The base of the builder: the stack of open blocks, and the building of regions.

Two optimisations cost nothing if done while building. A pure operation that already exists in a
visible block is reused (common subexpression elimination), and one that does not depend on the
enclosing loop is placed before it (loop-invariant code motion).
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from xdsl.ir import Attribute, Block, BlockArgument, OpResult, Region

from mountain_goat.abi.requests import Request
from mountain_goat.diagnostics import Site
from mountain_goat.ir import control_ops as control
from mountain_goat.ir import narrowness, sizes
from mountain_goat.ir.known import constant_of, polynomial_of, size_of
from mountain_goat.ir.operation import Op, integers, property_of, walk, word
from mountain_goat.ir.sizes import Size
from mountain_goat.ir.tensor_ops import BindSize, SizeOf, TensorOp
from mountain_goat.ir.types import INT, Narrowness, Type, Value, attribute_of, type_of

Properties = Mapping[str, Attribute]

_numbers = itertools.count()


class Role(enum.Enum):
    ROOT = enum.auto()
    """Nothing is hoisted out of it: a function, or a block that will be thrown away."""
    LOOP = enum.auto()
    """Invariant operations are hoisted out of it."""
    BRANCH = enum.auto()
    """It may never run, so only constants are hoisted out of it."""


@dataclass
class _Open:
    block: Block
    role: Role
    keys: list[Hashable] = field(default_factory=list)


class BlockBuilder:
    def __init__(self, arguments: Sequence[Type] = ()) -> None:
        self.root = Block(arg_types=map(attribute_of, arguments))
        self.site: Site | None = None
        """Given to each new operation."""
        self.count = 0
        self._open = [_Open(self.root, Role.ROOT)]
        self._available: dict[Hashable, Value] = {}
        self._names: set[Size] = set()

    @property
    def depth(self) -> int:
        """How many regions are open. At 0, what is built runs exactly once."""
        return len(self._open) - 1

    @property
    def innermost(self) -> Block:
        return self._open[-1].block

    def pure(
        self, kind: type[TensorOp], operands: Sequence[Value], settings: Mapping[str, Any]
    ) -> Value:
        """The result of a pure operation, which is made only if no visible block has it."""
        key = (kind, *map(id, operands), *[_key(settings[name]) for name in sorted(settings)])
        value = self._available.get(key)
        if value is None:
            result = kind.result_type(*map(type_of, operands), **settings)
            result = Type(*result[:2], narrowness.of_result(kind, operands, settings))
            home = self._open[-1]
            if home.role is not Role.ROOT and not _is_guarded(kind, operands, settings, result):
                home = self._hoisting_target(operands)
            properties = {
                n: property_of(x) for n, x in settings.items() if n not in kind.FROM_RESULT
            }
            op = self.append(home.block, kind, operands, [result], properties)
            value = self._available[key] = op.results[0]
            home.keys.append(key)
        return value

    def _remember(self, key: Hashable, value: Value) -> Value:
        """Record `value` for reuse until the innermost block ends."""
        self._available[key] = value
        self._open[-1].keys.append(key)
        return value

    def vary(self, length: Value, bound: Size, name: Size | None = None) -> Size:
        """Bind a size symbol to the int `length`. It is `name` if that is still unbound: with each
        symbol bound just once, no loop can change one that outer code relies on."""
        polynomial = polynomial_of(length)
        if (size := self.varied(polynomial)) is None:
            is_new = name is not None and name not in self._names
            size = name if name is not None and is_new else sizes.varying(next(_numbers), bound)
            self._names.add(size)
            for key in ((BindSize, polynomial), (BindSize, size)):
                self._remember(key, self.pure(BindSize, [length], {"value": size}))
        return size

    def varied(self, polynomial: Size) -> Size | None:
        """The size that a visible block has bound to this, if any has."""
        value = self._available.get((BindSize, polynomial))
        return None if value is None else size_of(value)

    def host(
        self, request: Request, inputs: Sequence[Value] = (), outputs: Sequence[Type] = ()
    ) -> Sequence[Value]:
        kind, details = control.host_kind(request), control.details_of(request)
        return self._host(kind, details, request, inputs, outputs)

    def host_like(
        self, op: control.Host, inputs: Sequence[Value], outputs: Sequence[Type]
    ) -> Sequence[Value]:
        return self._host(type(op), op.details, op.__dict__.get("request"), inputs, outputs)

    def _host(
        self,
        kind: type[control.Host],
        details: Attribute,
        request: Request | None,
        inputs: Sequence[Value],
        outputs: Sequence[Type],
    ) -> Sequence[Value]:
        if kind is control.Check:
            key = (kind, id(inputs[0]))
            if key in self._available:
                return []
            self._remember(key, inputs[0])
        op = self.append(self.innermost, kind, inputs, outputs, {"details": details})
        op.__dict__["request"] = request
        return op.results

    @contextmanager
    def region(self, role: Role, arguments: Sequence[Type] = ()) -> Iterator[Block]:
        """Build into a new block, which a region operation must then take."""
        entry = _Open(Block(arg_types=map(attribute_of, arguments)), role)
        site = self.site
        self._open.append(entry)
        try:
            yield entry.block
        except Exception:
            entry.block.drop_all_references()
            raise
        finally:
            self._open.pop()
            self.site = site
            for key in entry.keys:
                del self._available[key]

    @contextmanager
    def resumed(self, block: Block) -> Iterator[None]:
        """Add to a branch that `region` built, before an operation takes it."""
        with self.region(Role.BRANCH):
            self._open[-1].block = block
            yield

    @contextmanager
    def without_reuse(self) -> Iterator[None]:
        """Keep later code from reusing what is built in here, as a checkpoint needs."""
        keys = self._open[-1].keys
        count = len(keys)
        yield
        while len(keys) > count:
            del self._available[keys.pop()]

    @contextmanager
    def scratch(self, arguments: Sequence[Type] = ()) -> Iterator[Block]:
        """Build into a block that is thrown away afterwards."""
        with self.region(Role.ROOT, arguments) as block:
            yield block
        block.drop_all_references()

    def for_loop(
        self,
        trips: Value,
        initial: Sequence[Value],
        body: Callable[[Value, Sequence[Value]], Sequence[Value]],
        narrow: Sequence[Narrowness | None] = (),
    ) -> list[Value]:
        """Build `mg.for`. `narrow` gives the formats that the body keeps its leading state in."""
        with self.region(Role.LOOP, [Type(INT), *state_types(initial, narrow)]) as block:
            following = body(block.args[0], block.args[1:])
        return self._close_loop(control.For, block, [trips], [], initial, following)

    def while_loop(
        self,
        initial: Sequence[Value],
        body: Callable[[Sequence[Value]], tuple[Value, Sequence[Value]]],
        narrow: Sequence[Narrowness | None] = (),
    ) -> list[Value]:
        with self.region(Role.LOOP, state_types(initial, narrow)) as block:
            again, following = body(block.args)
        return self._close_loop(control.While, block, [], [again], initial, following)

    def join(
        self, condition: Value, blocks: Sequence[Block], pairs: Sequence[tuple[Value, Value]]
    ) -> list[Value]:
        """Close an `if`, given each result as the two branches give it."""
        differing = list(dict.fromkeys(pair for pair in pairs if pair[0] is not pair[1]))
        for side, block in enumerate(blocks):
            self.finish(block, [pair[side] for pair in differing])
        types = [type_of(pair[0])._replace(narrow=narrowness.common(pair)) for pair in differing]
        op = self.append(self.innermost, control.If, [condition], types, {}, blocks)
        merged = dict(zip(differing, op.results))
        return [merged.get(pair, pair[0]) for pair in pairs]

    def block(
        self, arguments: Sequence[Type], body: Callable[[Sequence[Value]], Sequence[Value]]
    ) -> Block:
        """A finished block, for `transform` or `tabulate`."""
        with self.region(Role.BRANCH, arguments) as block:
            gives = body(block.args)
        self.finish(block, gives)
        return block

    def transform(
        self, kind: type[control.Transform], inputs: Sequence[Value], *blocks: Block
    ) -> Sequence[Value]:
        types = kind.output_types(*map(control.types_of, (inputs, control.yielded(blocks[0]))))
        return self.append(self.innermost, kind, inputs, types, {}, blocks).results

    def tabulate(self, counts: Sequence[Value], block: Block) -> Sequence[Value]:
        gives = control.yielded(block)
        stacks = zip(control.Tabulate.output_types(counts, control.types_of(gives)), gives)
        types = [type._replace(narrow=narrowness.stacked([x])) for type, x in stacks]
        op = self.append(self.innermost, control.Tabulate, counts, types, {}, [block])
        return op.results

    def branch(self, condition: Value, *sides: Callable[[], Sequence[Value]]) -> list[Value]:
        blocks, gives = [], []
        for side in sides:
            with self.region(Role.BRANCH) as block:
                gives.append(side())
            blocks.append(block)
        return self.join(condition, blocks, list(zip(*gives)))

    def function(
        self, name: str, results: Sequence[Value] = (), in_place: Sequence[int] = ()
    ) -> control.Function:
        """It gives each result in the format that the result has now."""
        formats = [x.format.name if x.format else "" for x in map(type_of, results)]
        properties: dict[str, Attribute] = {"sym_name": word(name)}
        if any(formats):
            properties["stored"] = word(",".join(formats))
        if in_place:
            properties["updated"] = integers(tuple(in_place))
        return self.function_with(properties, results)

    def function_with(self, properties: Properties, results: Sequence[Value]) -> control.Function:
        self.finish(self.root, results)
        return control.Function.create(properties=properties, regions=[Region(self.root)])

    def finish(self, block: Block, values: Sequence[Value]) -> None:
        self.append(block, control.Yield, values, [], {})

    def _close_loop(
        self,
        kind: type[Op],
        block: Block,
        header: list[Value],
        footer: list[Value],
        initial: Sequence[Value],
        following: Sequence[Value],
    ) -> list[Value]:
        """Finish a loop, leaving out the state that the body yields unchanged."""
        arguments = block.args[len(block.args) - len(initial) :]
        changed = [i for i, value in enumerate(following) if value is not arguments[i]]
        self.finish(block, [*footer, *(following[i] for i in changed)])
        types = [type_of(arguments[i]) for i in changed]
        substitute_arguments(
            block, {x: start for x, start, y in zip(arguments, initial, following) if x is y}
        )
        state = [initial[i] for i in changed]
        op = self.append(self.innermost, kind, [*header, *state], types, {}, [block])
        final = dict(zip(changed, op.results))
        return [final.get(i, start) for i, start in enumerate(initial)]

    def _hoisting_target(self, operands: Sequence[Value]) -> _Open:
        homes = [block_of(value) for value in operands]
        for entry in reversed(self._open):
            confined = entry.role is Role.BRANCH and operands
            if entry.role is Role.ROOT or confined or any(entry.block is home for home in homes):
                break
        return entry

    def append(
        self,
        block: Block,
        kind: type[Op],
        operands: Sequence[Value],
        results: Sequence[Type],
        properties: Properties,
        blocks: Sequence[Block] = (),
    ) -> Op:
        op = kind.create(
            operands=operands,
            result_types=[attribute_of(type) for type in results],
            properties=properties,
            regions=[Region(inner) for inner in blocks],
        )
        op.__dict__["site"] = self.site
        block.add_op(op)
        self.count += 1
        return op


def state_types(initial: Sequence[Value], narrow: Sequence[Narrowness | None]) -> list[Type]:
    pairs = itertools.zip_longest(control.types_of(initial), narrow)
    return [type._replace(narrow=each) if each else type for type, each in pairs]


def substitute_arguments(block: Block, values: Mapping[Any, Value]) -> None:
    """Replace block arguments that never change with their values. A value may be narrow where its
    argument was wide, so the formats of the block's results are then inferred again."""
    for user in dict.fromkeys(use.operation for argument in values for use in argument.uses):
        user.operands = [values.get(x, x) for x in user.operands]
    for argument in sorted(values, key=lambda argument: -argument.index):
        block.erase_arg(argument)
    for op in walk(block) if any(x.type != value.type for x, value in values.items()) else ():
        if isinstance(op, TensorOp):
            narrow = narrowness.of_result(type(op), op.operands, op.settings)
            op.result._type = attribute_of(type_of(op.result)._replace(narrow=narrow))


def block_of(value: Value) -> Block | None:
    if isinstance(value, OpResult):
        return value.op.parent
    assert isinstance(value, BlockArgument)
    return value.block


def _key(setting: Any) -> Hashable:
    """Arrays are keyed on their bits: 0.0 and -0.0 are different constants."""
    if isinstance(setting, np.ndarray):
        return setting.dtype, setting.shape, setting.tobytes()
    return cast(Hashable, setting)


def _is_guarded(
    kind: type[TensorOp], operands: Sequence[Value], settings: Mapping[str, Any], result: Type
) -> bool:
    """Whether the operation may rely on an earlier check, and so cannot be hoisted. One with an
    explicit shape does, unless its shapes and starts are all constants."""
    if "shape" not in settings:
        return kind.GUARDED or (kind is SizeOf and bool(sizes.varying_in(settings.values())))
    static = result.is_static and all(type_of(operand).is_static for operand in operands)
    return not static or any(constant_of(start) is None for start in operands[1:])
