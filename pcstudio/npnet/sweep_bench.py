"""Scores settings on one training and test set: in full, or first on growing stratified subsets."""

import math
import platform
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from pcstudio import devices
from pcstudio.metrics import accuracy_interval
from pcstudio.npnet.codes import CODES
from pcstudio.npnet.labels import check_same_kind
from pcstudio.npnet.sweep_cache import ResultCache
from pcstudio.npnet.sweep_cost import BATCH, cost
from pcstudio.npnet.sweep_data import Examples, take
from pcstudio.npnet.sweep_reuse import Descriptors
from pcstudio.npnet.sweep_settings import Setting, Task

Result = dict[str, Any]

# The first estimate's budget, in values of the position code: about 0.3 s of two cores, or of a GPU.
_FIRST_WORK = {"cpu": 2.7e9, "cuda": 5e11}
_GROWTH = 4


class Bench:
    """Results hold `cv_score`, `test_score`, `test_low`, `test_high`, `gamma_used` and the encoder's costs."""

    def __init__(self, train: Any, test: Any, task: Task, device: devices.Device = None, cache: bool = True) -> None:
        self.train, self.test = Examples("train", train, task), Examples("test", test, task)
        check_same_kind("labels", self.test.labels, self.train.labels)
        if self.train.class_names and self.test.class_names and self.train.class_names != self.test.class_names:
            raise ValueError("train and test have different class_names, so their labels cannot be compared")
        self.task, self.device = task, devices.resolve(device)
        self._descriptors = Descriptors(self.device)
        self._disk = ResultCache() if cache else None
        self._known: dict[Any, Result] = {}

    def result(self, setting: Setting) -> Result:
        """The scores on all the data, with the costs."""
        scores = self._remembered(setting, "scores", lambda: self._score(setting, len(self.train), len(self.test)))
        return scores | self._cost(setting)

    def refining(self, setting: Setting) -> Iterator[Result]:
        """Estimates, which name their subset's size in `shapes`, and last of all `result`."""
        if self._recalled(setting, "scores") is None:
            for index, (train, test) in enumerate(self._subsets(setting)):
                estimate = self._score(setting, train, test) | {"shapes": train + test}
                if index == 0:
                    yield estimate  # without waiting for the costs
                yield estimate | self._cost(setting)
        yield self.result(setting)

    def python(self, setting: Setting) -> str:
        """A line that gives the setting's test score, where the data are called `train` and `test`."""

        def arguments(examples: Examples, grouped: bool) -> str:
            name = examples.sources
            labels = name["labels"] if self.task == "shapes" else f"{name['parts']}, categories={name['labels']}"
            return f"{name['points']}, {labels}" + (f", groups={name['groups']}" if grouped else "")

        fit, score = arguments(self.train, self.train.groups is not None), arguments(self.test, False)
        return f"{setting.source}.fit({fit}).score({score})"

    def _subsets(self, setting: Setting) -> Iterator[tuple[int, int]]:
        """How many training and test shapes each estimate takes."""
        encoder, block = setting.encoder, self._descriptors.block
        work = encoder.points * (min(encoder.k, encoder.points) + 20) * (encoder.dim * encoder.stages + 40)
        count = _FIRST_WORK[self.device.type] / work
        classes = len(np.unique(self.train.labels))
        while 2 * count < len(self.train) + len(self.test):
            train, test = (block * max(1, round(share * count / block)) for share in (0.7, 0.3))
            yield min(max(train, 2 * classes), len(self.train)), min(max(test, classes), len(self.test))
            count = _GROWTH * max(count, 3 * classes)

    def _score(self, setting: Setting, train_count: int, test_count: int) -> Result:
        train, test = self.train.first(train_count), self.test.first(test_count)
        model = setting.estimator(encoder="precomputed")
        descriptors = self._descriptors.of(setting.encoder, self.train, train_count)
        model.fit(descriptors, self.train.labels[train], take(self.train.groups, train))
        score = model.score(self._descriptors.of(setting.encoder, self.test, test_count), self.test.labels[test])
        low, high = accuracy_interval(score, test_count)
        return {
            "cv_score": float(model.cv_score_),
            "test_score": score,
            "test_low": low,
            "test_high": high,
            "gamma_used": float(getattr(model, "gamma_", math.nan)),
        }

    def _cost(self, setting: Setting) -> Result:
        batch = self.train.first(BATCH[self.device.type])
        return self._remembered(setting, "cost", lambda: cost(setting.encoder, take(self.train.shapes.items, batch)))

    def _key(self, setting: Setting, kind: str) -> tuple[Any, ...]:
        on_gpu = self.device.type == "cuda"
        where = (devices.backend_for(self.device), torch.cuda.get_device_name(self.device) if on_gpu else "cpu")
        shared = (kind, self.task, where, self.train.fingerprint, self.test.fingerprint)
        if kind == "cost":
            return (*shared, tuple(setting.encoding.items()), platform.node(), torch.get_num_threads())
        return (*shared, setting.key)

    def _disk_for(self, setting: Setting) -> ResultCache | None:
        """A user's own code can change in ways that no key would show."""
        code = setting.encoder.code
        return self._disk if isinstance(code, str) and CODES[code].__module__.startswith("pcstudio.") else None

    def _recalled(self, setting: Setting, kind: str) -> Result | None:
        key, disk = self._key(setting, kind), self._disk_for(setting)
        return self._known.get(key) or (disk and disk.get(key))

    def _remembered(self, setting: Setting, kind: str, compute: Callable[[], Result]) -> Result:
        key, found = self._key(setting, kind), self._recalled(setting, kind)
        if found is None:
            found = compute()
            if disk := self._disk_for(setting):
                disk.put(key, found)
        self._known[key] = found
        return found
