"""Ctrl-C, for a program that polls for it instead of being stopped by it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    def __init__(self) -> None:
        self._is_awaited = self._has_come = False

    def poll(self, awaits: bool) -> bool:
        """Whether Ctrl-C came since the last call. If `awaits`, the next will only be noted."""
        has_come, self._has_come, self._is_awaited = self._has_come, False, awaits
        return has_come

    @contextmanager
    def handling(self) -> Iterator[None]:
        """Handle SIGINT inside the block, unless it is ignored or has another handler."""
        is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if not is_ours or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, self._handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _handle(self, *_: object) -> None:
        if not self._is_awaited:
            raise KeyboardInterrupt
        self._is_awaited, self._has_come = False, True
