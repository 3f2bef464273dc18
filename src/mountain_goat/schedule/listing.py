"""A plan as text."""

from collections.abc import Iterator

from mountain_goat.schedule.kernels import Kernel
from mountain_goat.schedule.steps import (
    Address,
    Bind,
    Call,
    Choose,
    Launch,
    Plan,
    Repeat,
    Step,
    Tiled,
)
from mountain_goat.schedule.views import Buffer, Storage


def summary(kernel: Kernel) -> str:
    """Its form and extent, such as `product 768x512 over 128`."""
    depth = f" over {kernel.factors.depth}" if kernel.factors else ""
    sizes = (f"({size})" if " " in str(size) else str(size) for size in kernel.shape)
    return f"{kernel.form} {'x'.join(sizes)}{depth}"


def operations(launch: Launch) -> str:
    return " ".join(node.name for node in launch.nodes)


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
                    reads, writes = (
                        ", ".join(
                            name(p) for i, p in enumerate(step.operands) if (i in written) == side
                        )
                        for side in (False, True)
                    )
                    number = numbers.setdefault(kernel, len(numbers))
                    about = f"{summary(kernel)}: {operations(step)}"
                    yield f"{indent}{writes} = kernel{number}({reads})  {about}"
                case Call():
                    operands = ", ".join(
                        name(each.address) for each in (*step.inputs, *step.outputs)
                    )
                    yield f"{indent}{type(step.request).__name__.lower()}({operands})"
                case Tiled():
                    yield f"{indent}in {step.blocks} blocks"
                    yield from lines(step.body, indent + "  ")
                case Bind():
                    yield f"{indent}{step.size} = {name(step.source)}"
                case Repeat():
                    counter = (
                        f"for {name(Address(step.counter))} below"
                        if step.counter
                        else "repeat while"
                    )
                    yield f"{indent}{counter} {name(step.limit)}"
                    yield from lines(step.body, indent + "  ")
                case Choose():
                    yield f"{indent}if {name(step.condition)}"
                    yield from lines(step.then, indent + "  ")
                    yield from [f"{indent}else"] if step.otherwise else []
                    yield from lines(step.otherwise, indent + "  ")

    return "".join(line + "\n" for line in lines(plan.steps, ""))
