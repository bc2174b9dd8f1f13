"""Waits under asyncio, on the session's descriptor."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from outboard import _native
from outboard._errors import Error


class Watcher:
    """There is one descriptor for all loops, so whichever finds it readable wakes everybody."""

    def __init__(self, session: _native.Session) -> None:
        self._session = session
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._loops: dict[asyncio.AbstractEventLoop, tuple[int, set[asyncio.Event]]] = {}

    async def until(self, done: Callable[[], bool]) -> None:
        with self._listening() as stirred:
            while not done():
                await stirred.wait()
                stirred.clear()

    def wake(self) -> None:
        if os.getpid() != self._process:
            return  # The loops are the parent's.
        with self._lock:
            waiting = [(loop, each) for loop, (_, all) in self._loops.items() for each in all]
        for loop, stirred in waiting:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(stirred.set)

    @contextlib.contextmanager
    def _listening(self) -> Iterator[asyncio.Event]:
        loop, stirred = asyncio.get_running_loop(), asyncio.Event()
        descriptor = self._session.descriptor()
        with self._lock:
            if loop not in self._loops:
                # A copy, as the session may be closed while the loop has it.
                self._loops[loop] = (os.dup(descriptor), set())
                loop.add_reader(self._loops[loop][0], self._acknowledge)
            copy, waiting = self._loops[loop]
            waiting.add(stirred)
        try:
            yield stirred
        finally:
            with self._lock:
                waiting.remove(stirred)
                if not waiting:
                    del self._loops[loop]
                    loop.remove_reader(copy)
                    os.close(copy)

    def _acknowledge(self) -> None:
        with contextlib.suppress(Error):  # Each task's own query raises it.
            self._session.acknowledge()
        self.wake()
