"""`mgc gradcheck`."""

from argparse import Namespace

from mountain_goat.checking.gradients import check_program
from mountain_goat.cli.running import options_of
from mountain_goat.diagnostics import UsageError
from mountain_goat.syntax.sources import read_source

_STOP_GRAD_NOTE = "  note: stop_grad hides part of this function's slope, which differences see"


def gradcheck(arguments: Namespace) -> int:
    source = read_source(arguments.file)
    findings = list(check_program(source, options_of(arguments), arguments.threads))
    for finding in findings:
        check = finding.check
        print(f"{finding.site.user_span}: {'never reached' if check is None else check}")
        if check is not None and not check:
            print("".join(f"  {leaf}\n" for leaf in check.leaves if not leaf.passed), end="")
            if finding.stops_gradients:
                print(_STOP_GRAD_NOTE)
    checks = [finding.check for finding in findings if finding.check is not None]
    if not checks:
        raise UsageError(f"{source.path} takes no gradient, so there is nothing to check")
    return 0 if all(checks) else 3
