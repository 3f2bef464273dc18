"""A plan as text."""

from collections.abc import Iterator

from mountain_goat.diagnostics import Site
from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.nodes import Node
from mountain_goat.schedule.steps import (
    Address,
    Bind,
    Branch,
    Call,
    Copy,
    Dispatch,
    Download,
    ForEach,
    Graph,
    Launch,
    Loop,
    Parallel,
    Plan,
    Stage,
    Step,
    Tiled,
    walk,
)
from mountain_goat.schedule.views import Buffer, Storage


def summary(kernel: Kernel) -> str:
    """Its form and extent, such as `product 768x512 over 128`."""
    depth = f" over {kernel.factors.depth}" if kernel.factors else ""
    sizes = (f"({size})" if " " in str(size) else str(size) for size in kernel.shape)
    return f"{kernel.form} {'x'.join(sizes)}{depth}"


def table_summary(table: Parallel) -> str:
    return f"tabulate over {table.count}, as one kernel"


def operations(step: Launch | Parallel) -> str:
    if isinstance(step, Launch):
        return " ".join(x.name for node in step.nodes for x in (*node.prologue, node))
    return " ".join(x.name for x in walk(step.body) if isinstance(x, Node) and x.shape)


def site_of(launch: Launch) -> Site | None:
    """The source location of its product if it has one, and else of its last node."""
    return launch.nodes[0 if launch.kernel.factors else -1].site


def listing(plan: Plan) -> str:
    names: dict[Buffer, str] = {}
    numbers: dict[Kernel, int] = {}

    def name(place: Address) -> str:
        buffer, offset = place.buffer.home, place.offset
        letter = "t" if buffer.storage is Storage.TEMPORARY else buffer.storage.name.lower()
        return names.setdefault(buffer, f"{letter}{len(names)}") + (f"+{offset}" if offset else "")

    def lines(steps: list[Step], indent: str) -> Iterator[str]:
        for step in steps:
            match step:
                case Launch(kernel=kernel):
                    written = {kernel.accesses[index].operand for index in kernel.written}
                    operands = [(i in written, x) for i, x in enumerate(step.operands)]
                    reads = ", ".join(name(x) for is_written, x in operands if not is_written)
                    writes = ", ".join(name(x) for is_written, x in operands if is_written)
                    number = numbers.setdefault(kernel, len(numbers))
                    about = f"{summary(kernel)}: {operations(step)}"
                    yield f"{indent}{writes} = kernel{number}({reads})  {about}"
                case Call():
                    given = ", ".join(name(each.address) for each in (*step.inputs, *step.outputs))
                    yield f"{indent}{type(step.request).__name__.lower()}({given})"
                case Tiled():
                    yield f"{indent}in {step.blocks} blocks"
                    yield from lines(step.body, indent + "  ")
                case Parallel():
                    counter = name(Address(step.counter))
                    yield f"{indent}in parallel for {counter} below {step.count}"
                    yield from lines(step.body, indent + "  ")
                case Graph():
                    yield f"{indent}graph"
                    yield from lines(step.body, indent + "  ")
                case Dispatch(members, _, predicate):
                    headings = [f"if {name(predicate)}"] if predicate else []
                    headings += ["in one launch"] * (len(members) > 1)
                    yield from [indent + ", ".join(headings)] if headings else []
                    yield from lines([*members], indent + "  " * bool(headings))
                case Stage():
                    yield f"{indent}send {name(step.source)}"
                case Download():
                    yield f"{indent}{name(step.target)} = wait for {name(step.source)}"
                case Node():
                    target, *inputs = (name(Address(x.buffer)) for x in (step.target, *step.inputs))
                    yield f"{indent}{target} = {step.name}({', '.join(inputs)})"
                case Copy():
                    yield f"{indent}{name(Address(step.target))} = {name(Address(step.source))}"
                case Bind():
                    yield f"{indent}{step.size} = {name(step.source)}"
                case Loop(limit, index):
                    heading = f"for {name(Address(index))} below" if index else "repeat while"
                    yield f"{indent}{heading} {name(limit)}"
                    yield from lines(step.body, indent + "  ")
                case ForEach():
                    for number, (body, pointers) in enumerate(step.subroutines):
                        parameters = ", ".join(name(Address(x)) for x in pointers)
                        yield f"{indent}subroutine {number}({parameters})"
                        yield from lines(body, indent + "  ")
                    for number, addresses in step.trips:
                        yield f"{indent}invoke {number}({', '.join(map(name, addresses))})"
                case Branch():
                    yield f"{indent}if {name(step.condition)}"
                    yield from lines(step.then, indent + "  ")
                    yield from [f"{indent}else"] if step.otherwise else []
                    yield from lines(step.otherwise, indent + "  ")

    return "".join(line + "\n" for line in lines(plan.steps, ""))
