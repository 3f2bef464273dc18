"""How a command's end becomes an exit status and a message."""

import errno
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from mountain_goat.diagnostics import CompileError, MountainGoatError, UsageError

_BUG = 70


def status_of(program: str, command: Callable[[], int | None]) -> int:
    try:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "it is closed")
        try:
            status = command() or 0
        except SystemExit as stop:  # argparse has said what it had to.
            status = stop.code if isinstance(stop.code, int) else 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        return 0
    except MountainGoatError as error:
        status = 2 if isinstance(error, UsageError) else 1 if isinstance(error, CompileError) else 3
        message = str(error) if error.diagnostic.place else f"{program}: error: {error}"
    except KeyboardInterrupt:
        status, message = 130, f"{program}: interrupted"
    except (OSError, ImportError) as error:
        status, message = 3, f"{program}: error: {_system_error(error)}"
    except MemoryError:
        status, message = 3, f"{program}: error: out of memory"
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        status = _BUG
        message = (
            f"{program}: internal error: {error!r} at {Path(place.filename).name}:{place.lineno}\n"
            "note: this is a bug in the compiler, and not in your program"
        )
    print(message, file=sys.stderr)
    return status


def _system_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot write {error.filename or 'the output'}: {error.strerror}"
    # Packages wrap the dynamic loader's message in pages of advice, so find the root cause.
    while cause := error.__cause__ or error.__context__:
        error = cause
    return f"cannot load a library: {error}\nhelp: check the installation, and any limit on memory"
