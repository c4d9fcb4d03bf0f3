"""SIGTERM and Ctrl-C, held back while the state is not whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from jaxpath import cluster
from jaxpath.errors import Terminated


class StopSignals:
    """Inside the `with` block, either signal raises its exception: at once, or after `held`."""

    def __init__(self) -> None:
        self._received, self._is_held = 0, False
        self.came_unheld = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._earlier[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False
        if self._received:
            raise _exception(self._received)

    def agreed(self) -> bool:
        """Whether any process has had a signal. If so, all act as if they had."""
        number = cluster.greatest(self._received)
        self._received = self._received or number
        return bool(number)

    def _receive(self, number: int, _frame: object) -> None:
        insists = self._received == number == signal.SIGINT
        if not self._is_held or insists:
            self.came_unheld = True
            raise _exception(number)
        self._received = number


def _exception(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else Terminated(128 + number)
