"""A training run as a stream of reports, for whoever draws its curves."""

import copy
import queue
import threading
from collections.abc import Generator
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, NamedTuple

from pcstudio.pids.segmenter import SceneSegmenter
from pcstudio.scenes.inspection import Holdout, Verdict

if TYPE_CHECKING:
    import pandas as pd

_VERDICTS, _FIRST_VERDICT = 6, 50  # in a run, and the step by which a long run has had one


class Report(NamedTuple):
    history: "pd.DataFrame"  # the model's, with "validation_miou" and "test_miou" at the steps that were scored
    verdict: Verdict | None  # the latest, on the model as it was then
    final: bool


def watched(model: SceneSegmenter, holdout: Holdout, stop: threading.Event) -> Generator[Report, None, None]:
    """Fit `model`, yielding each of its reports. Setting `stop` ends the run at the next one, which is then scored."""
    news: queue.SimpleQueue[Any] = queue.SimpleQueue()
    scored: dict[int, tuple[float, float]] = {}
    abandoned, verdict = threading.Event(), None

    def report(_: Any) -> bool:
        nonlocal verdict
        history = model.history_
        step = int(history["step"].iloc[-1])
        final = stop.is_set() or step == model.steps
        if abandoned.is_set():
            return True
        last = max(scored, default=0)
        if final or step - last >= (model.validate_every or min(model.steps // _VERDICTS, max(last, _FIRST_VERDICT))):
            verdict = holdout.judge(copy.copy(model))  # each report gives the model a fresh copy of the weights
            scored[step] = verdict.validation.miou, verdict.test.miou
        for column, name in enumerate(("validation_miou", "test_miou")):
            history[name] = history["step"].map({at: pair[column] for at, pair in scored.items()}).astype(float)
        news.put(Report(history, verdict, final))
        return final

    def fit() -> None:
        try:
            model.fit(holdout.fit, callback=report)
            news.put(None)
        except BaseException as error:  # the caller's progress listener may cancel by raising anything
            news.put(error)

    # A callback cannot yield, so the fit has a thread of its own. The context carries the progress listener there.
    thread = threading.Thread(target=copy_context().run, args=(fit,), name="pcstudio-fit", daemon=True)
    thread.start()
    try:
        while (item := news.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        abandoned.set()
        thread.join()
