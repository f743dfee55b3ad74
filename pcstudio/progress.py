"""Progress of long work: a bar by default, or a caller's own listener, which may also cancel."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_QUIET_SECONDS = 3


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """Send this thread's progress to `listener(task, done, total)`. An exception it raises stops the work."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def progress(task: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with the amount of work just finished."""
    listener = _listener.get()
    if listener is None:
        from tqdm.auto import tqdm

        disable = bool(os.environ.get("TQDM_DISABLE")) or None  # None: only where no one is watching
        with tqdm(desc=task, total=total, delay=_QUIET_SECONDS, leave=False, disable=disable) as bar:
            yield bar.update
        return

    done = 0

    def advance(amount: int) -> None:
        nonlocal done
        done += amount
        listener(task, done, total)

    advance(0)
    yield advance
