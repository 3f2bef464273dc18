"""The native code that walks a step table. It is the same for every program."""

from __future__ import annotations

from collections.abc import Callable

from mountain_goat.abi import step_table
from mountain_goat.abi.step_table import DONE, POLL, Slot
from mountain_goat.codegen.builder import Function, Index, Module, Value
from mountain_goat.codegen.cpu.pool import define_pool
from mountain_goat.codegen.cpu.tabulate import define_tables
from mountain_goat.codegen.frames import KERNEL_PARAMETERS, Frame
from mountain_goat.codegen.indices import least
from mountain_goat.codegen.llvm_types import I8, I64, PTR
from mountain_goat.codegen.target import Target
from mountain_goat.schedule.machines import WORTH_SHARING

_FUEL = 100_000_000
"""Cycles between polls of the host."""
_CYCLES_PER_LAUNCH = 20
_BLOCKS_EACH = 4
_CYCLES_PER_SLICE = 300_000_000
"""For each thread. A longer kernel runs in slices, so that Ctrl-C is heard between them."""


def runner_module(target: Target, kind: type[Runner]) -> Module:
    module = Module(target)
    define_tables(module)
    define_pool(module)
    _define_blocks(module.function("blocks", None, KERNEL_PARAMETERS))
    kind(module.function("steps", I64, (PTR, PTR, PTR))).define()
    code = module.function("mg.run", I64, (PTR,))
    frame = Frame(code.arguments[0])
    frame[Slot.FUEL], frame[Slot.LOOP] = _FUEL, 0
    table = frame.pointer(Slot.IMAGE)
    end = table.at(frame[Slot.TABLE_WORDS])
    _profile(frame, end, -1)
    status = code.call("steps", I64, frame.address, table, end)
    _profile(frame, end, 1)
    code.leave(status)
    return module


def _profile(frame: Frame, record: Value, sign: int, wanted: Value | int = 1) -> None:
    code, profile = record.code, frame.pointer(Slot.PROFILE)
    with code.when(profile.differs(0) & wanted):
        ticks = profile.at(record.cast("ptrtoint", "i64") - frame[Slot.IMAGE], I8)
        ticks.store(ticks.load() + code.call("llvm.readcyclecounter", I64) * sign)


def _fields(
    kind: type[step_table.Record[Value]], record: Value
) -> tuple[step_table.Record[Value], Value]:
    """A record's fields, and the address of what follows them."""
    words = (record.at(step_table.position(kind, field)).load() for field in kind._fields)
    return kind._make(words), record.at(step_table.position(kind))


def _enter_block(frame: Frame, scratch: Value, block: Index, owner: Value) -> None:
    scratch.at(step_table.SCRATCH_BLOCK).store(block)
    scratch.at(step_table.SCRATCH_LOCALS).store(owner.at(frame[Slot.LOCALS], I8))


def _define_blocks(code: Function) -> None:
    """A kernel whose units are the blocks of a tiled step, and whose words are its record."""
    address, tiled, begin, end, scratch = code.arguments
    frame, (fields, first) = Frame(address), _fields(step_table.Tiled, tiled)
    assert isinstance(fields, step_table.Tiled)
    is_caller = scratch.equals(frame.pointer(Slot.SCRATCH))
    for block in code.loop(begin, end):
        _enter_block(frame, scratch, block, scratch)
        cursor = code.variable(first)
        for _ in code.loop(0, fields.launches):
            record = cursor.value
            launch, words = _fields(step_table.Launch, record)
            assert isinstance(launch, step_table.Launch)
            kernel = frame.pointer(Slot.KERNELS).at(record.load()).load(PTR)
            _profile(frame, record, -1, is_caller)
            with code.when((units := frame.number(launch.units)) > 0):
                code.invoke(kernel, address, words, 0, units, scratch)
            _profile(frame, record, 1, is_caller)
            cursor.value = record.at(record.at(1).load())
    code.leave()


class Runner:
    """steps(frame, first, end) runs the records between two addresses."""

    def __init__(self, code: Function) -> None:
        self.code = code
        self.frame = Frame(code.arguments[0])

    def handlers(self) -> dict[type[step_table.Record[Value]], Callable[..., None]]:
        return {
            step_table.Check: self._check,
            step_table.If: self._if,
            step_table.For: self._for,
            step_table.While: self._while,
            step_table.Invoke: self._invoke,
            step_table.Call: self._call,
            step_table.Bind: self._bind,
            step_table.Tiled: self._tiled,
            step_table.Parallel: self._parallel,
        }

    def define(self) -> None:
        code, (_, first, end) = self.code, self.code.arguments
        cursor = code.variable(first)
        with code.forever() as leave_if:
            record = cursor.value
            leave_if(record.equals(end))
            kind = record.load()
            cursor.value = following = record.at(record.at(1).load())
            for launches in code.either(kind >= 0):
                if launches:
                    self._launch(record, kind)
                    continue
                for each, handler in self.handlers().items():
                    with code.when(kind.equals(step_table.TAGS[each])):
                        handler(*_fields(each, record), following)
        code.leave(DONE)

    def _return_unless_done(self, status: Value) -> None:
        with self.code.when(status.differs(DONE)):
            self.code.leave(status)

    def _call_host(self, request: Index) -> None:
        frame = self.frame
        frame[Slot.REQUEST] = request
        self._return_unless_done(self.code.call(frame.pointer(Slot.HOST), I64, frame.address))

    def _run(self, first: Value, end: Value) -> None:
        self._return_unless_done(self.code.call("steps", I64, self.frame.address, first, end))

    def _load_bool(self, word: Value) -> Value:
        return self.frame.place(word).load(I8).differs(0)

    def _spend_fuel(self, cycles: Index) -> None:
        self.frame[Slot.FUEL] = fuel = self.frame[Slot.FUEL] - cycles
        with self.code.when(fuel < 0):
            self.frame[Slot.FUEL] = _FUEL
            self._call_host(POLL)

    def _launch(self, record: Value, number: Value) -> None:
        frame = self.frame
        kernel = frame.pointer(Slot.KERNELS).at(number).load(PTR)
        fields, words = _fields(step_table.Launch, record)
        units, work = map(frame.number, fields)
        _profile(frame, record, -1)
        self._parallelise(kernel, words, units, work)
        _profile(frame, record, 1)

    def _tiled(self, record: step_table.Tiled[Value], first: Value, end: Value) -> None:
        code, frame = self.code, self.frame
        blocks, work, threads = record.blocks, frame.number(record.work), frame[Slot.THREADS]
        fair = (blocks >= threads * _BLOCKS_EACH) | (
            work < blocks * record.launches * WORTH_SHARING
        )
        even = fair.select(blocks, blocks // threads * threads)
        distributed = (work // blocks < _CYCLES_PER_SLICE).select(even, 0)
        words = first.at(-step_table.position(step_table.Tiled))
        self._parallelise(
            code.address_of("blocks"), words, distributed, work // blocks * distributed
        )
        # For blocks that are too few to go round, the threads share each launch instead.
        for block in code.loop(distributed, blocks):
            for thread in code.loop(0, threads):
                scratch = frame.pointer(Slot.SCRATCH)
                _enter_block(
                    frame, scratch.at(thread * frame[Slot.SCRATCH_BYTES], I8), block, scratch
                )
            self._run(first, end)

    def _parallel(self, record: step_table.Parallel[Value], first: Value, end: Value) -> None:
        code, frame = self.code, self.frame
        count, work = frame.place(record.entries).load(), frame.number(record.work)
        threads, words = frame[Slot.THREADS], first.at(-step_table.position(step_table.Parallel))
        frame[Slot.FAILED_INDEX] = 0
        with code.when((work >= WORTH_SHARING) & (count >= threads) & (threads > 1)):
            frame[Slot.OWNER], frame[Slot.ANSWER] = frame.address, DONE
            frame[Slot.FAILED_INDEX] = count
            code.invoke(
                "pool.share", code.address_of("table"), frame.address, words, 0, count, work
            )
            frame[Slot.OWNER] = 0
            self._return_unless_done(frame[Slot.ANSWER])
            self._spend_fuel(work)
        # This thread does the rest in order: all of a small table, or the entry that failed.
        for index in code.loop(frame[Slot.FAILED_INDEX], count):
            frame.place(record.counter).store(index)
            self._run(first, end)
            self._spend_fuel(_CYCLES_PER_LAUNCH)

    def _parallelise(self, kernel: Value, words: Value, units: Value, work: Value) -> None:
        code, frame = self.code, self.frame
        for small in code.either((work < WORTH_SHARING) | (units < 2)):
            if small:
                with code.when(units > 0):
                    code.invoke(kernel, frame.address, words, 0, units, frame.pointer(Slot.SCRATCH))
                self._spend_fuel(work + _CYCLES_PER_LAUNCH)
                continue
            slices = least(work // (frame[Slot.THREADS] * _CYCLES_PER_SLICE) + 1, units)
            for index in code.loop(0, slices):
                begin, end = (units * (index + i) // slices for i in (0, 1))
                code.invoke("pool.share", kernel, frame.address, words, begin, end, work // slices)
                self._spend_fuel(work // slices)

    def _call(self, record: step_table.Call[Value], *_: Value) -> None:
        self._call_host(record.request)

    def _bind(self, record: step_table.Bind[Value], *_: Value) -> None:
        self.frame[record.slot] = self.frame.place(record.source).load()

    def _check(self, record: step_table.Check[Value], *_: Value) -> None:
        with self.code.when(~self._load_bool(record.condition)):
            self._call_host(record.request)

    def _if(self, record: step_table.If[Value], first: Value, end: Value) -> None:
        middle, chosen = first.at(record.first_length), self._load_bool(record.condition)
        self._run(chosen.select(first, middle), chosen.select(middle, end))

    def _for(self, record: step_table.For[Value], body: Value, end: Value) -> None:
        code, frame = self.code, self.frame
        trips, counter = frame.place(record.trips).load(), frame.place(record.counter)
        outermost = frame[Slot.LOOP].equals(0)
        with code.when(outermost):
            frame[Slot.LOOP], frame[Slot.LOOP_TRIPS] = record.label, trips
        for trip in code.loop(0, trips):
            counter.store(trip)
            with code.when(outermost):
                frame[Slot.LOOP_DONE] = trip
            self._run(body, end)
            self._spend_fuel(_CYCLES_PER_LAUNCH)
        with code.when(outermost):
            frame[Slot.LOOP] = 0

    def _invoke(self, record: step_table.Invoke[Value], words: Value, end: Value) -> None:
        frame, header = self.frame, words.at(-step_table.position(step_table.Invoke))
        for index in self.code.loop(
            0, header.at(1).load() - step_table.position(step_table.Invoke)
        ):
            frame[record.first_slot + index] = frame.number(words.at(index).load())
        subroutine = frame.pointer(Slot.IMAGE).at(record.subroutine)
        self._run(subroutine.at(step_table.HEADER_WORDS), subroutine.at(subroutine.at(1).load()))

    def _while(self, record: step_table.While[Value], body: Value, end: Value) -> None:
        with self.code.forever() as leave_if:
            self._run(body, end)
            self._spend_fuel(_CYCLES_PER_LAUNCH)
            leave_if(~self._load_bool(record.flag))
