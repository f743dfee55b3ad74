"""One progress bar for a job whose steps would each show their own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pcstudio.progress import progress, reporting_to


@contextmanager
def steps(task: str, total: int) -> Iterator[Callable[[int], object]]:
    """As `progress`. Reports from inside are not shown, but each is still a chance to cancel."""
    with progress(task, total) as advance:

        def pulse(*_: object) -> None:
            advance(0)

        with reporting_to(pulse):
            yield advance
