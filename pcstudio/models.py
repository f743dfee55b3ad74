"""Opening saved models. This is the one place that knows every estimator."""

from typing import Any

from pcstudio import npnet, pids
from pcstudio.devices import Device
from pcstudio.io import container, states
from pcstudio.paths import PathLike
from pcstudio.search import PREDICTORS, saved_spaces
from pcstudio.search.neural_predictors import NeuralPredictor

KINDS: dict[str, Any] = {
    "npnet.ShapeEncoder": npnet.ShapeEncoder,
    "npnet.PointEncoder": npnet.PointEncoder,
    "npnet.PartSegmenter": npnet.PartSegmenter,
    "npnet.SceneSegmenter": npnet.SceneSegmenter,
    "npnet.ShapeClassifier": npnet.ShapeClassifier,
    "pids.SceneSegmenter": pids.SceneSegmenter,
    "pids.ShapeClassifier": pids.ShapeClassifier,
    **{f"search.{kind.__name__}": kind for kind in PREDICTORS.values() if issubclass(kind, NeuralPredictor)},
}


def load(path: PathLike, *, device: Device = None) -> Any:
    """The estimator that `model.save(path)` wrote, on `device`; by default the GPU if there is one."""

    def rebuild(record: dict[str, Any]) -> Any:
        if record["kind"] == saved_spaces.KIND:
            return saved_spaces.space_from(record["state"])
        states.check_state(record["kind"], record["state"])
        options = {
            name: rebuild(value) if isinstance(value, dict) else value for name, value in record["options"].items()
        }
        return KINDS[record["kind"]](**options)._restore(record["state"], rebuild)

    record = container.load(path)
    if str(record.get("kind")) not in KINDS:
        raise ValueError(f"{path} holds a {record.get('kind')!r}, which this pcstudio does not know; upgrade pcstudio")
    with container.restoring(path):
        return rebuild(record).set_params(device=device)
