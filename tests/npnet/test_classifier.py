import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import pcstudio as pcs
from pcstudio.npnet import ShapeClassifier, ShapeEncoder, few_shot, score_episodes

SMALL = {"dim": 9, "k": 16, "stages": 3, "points": 128}
SIDES = {"rod": [1, 0.1, 0.1], "plate": [1, 1, 0.05], "cube": [1, 1, 1]}


def boxes(each, seed=0, kinds=SIDES):
    random = np.random.default_rng(seed)
    labels = np.repeat(list(kinds), each)
    return np.array([random.random((128, 3)) * SIDES[label] for label in labels]), labels


@pytest.fixture(params=["kernel", "bank"])
def model(request):
    return ShapeClassifier(ShapeEncoder(**SMALL), request.param)


@pytest.fixture
def encoded(monkeypatch):
    """How many shapes each call encoded."""
    counts, describe = [], ShapeEncoder.describe
    monkeypatch.setattr(
        ShapeEncoder, "describe", lambda self, chunk: counts.append(len(chunk)) or describe(self, chunk)
    )
    return counts


@pytest.mark.parametrize("each", [1, 5])
def test_it_learns_from_as_little_as_one_example(model, each):
    shapes, labels = boxes(4, seed=1)
    probabilities = model.fit(*boxes(each)).predict_proba(shapes)
    assert model.classes_.tolist() == ["cube", "plate", "rod"]
    assert model.predict(shapes).tolist() == labels.tolist() == model.classes_[probabilities.argmax(1)].tolist()
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_allclose(model.predict_proba(shapes[5:6]), probabilities[5:6], atol=1e-4)


def test_neighbors_and_novelty(model):
    shapes, labels = boxes(8, kinds=["rod", "plate"])
    found = model.fit(shapes, labels).neighbors(shapes[[3, 9]], 99)
    assert found.indices.shape == (2, 16)
    assert found.indices[:, 0].tolist() == [3, 9]
    assert (np.diff(found.distances) >= 0).all()
    novelty = model.novelty(boxes(3, seed=1)[0])
    assert novelty[6:].min() > novelty[:6].max() > 0
    assert model.novelty(shapes).tolist() == [0] * 16


def test_partial_fit_adds_classes_and_encodes_only_the_new_shapes(model, encoded):
    (shapes, labels), (queries, _) = boxes(5), boxes(2, seed=1)
    model.partial_fit(shapes[:7], labels[:7]).partial_fit(shapes[7:], labels[7:])
    assert encoded == [7, 8]
    whole = clone(model).fit(shapes, labels)
    np.testing.assert_allclose(model.predict_proba(queries), whole.predict_proba(queries), atol=1e-3)


def test_a_refused_partial_fit_loses_nothing(model):
    shapes, labels = boxes(3)
    before = model.fit(shapes, labels).predict_proba(shapes)
    with pytest.raises(ValueError, match="labels that are text, but these are numbers"):
        model.partial_fit(shapes, np.arange(9))
    with pytest.raises(ValueError, match="groups either in every call"):
        model.partial_fit(shapes, labels, np.arange(9))
    assert (model.predict_proba(shapes) == before).all()


def test_size_tells_classes_apart_only_when_kept(model):
    def scaled(seed):
        shapes, _ = boxes(30, seed, kinds=["cube"])
        sizes = np.tile([1, 1.5, 40], 10)
        return shapes * sizes[:, None, None], sizes.astype(str)

    assert model.fit(*scaled(0)).score(*scaled(1)) < 0.6
    assert model.set_params(encoder__keep_size=True).fit(*scaled(0)).score(*scaled(1)) == 1


def test_it_works_in_scikit_learn():
    shapes, labels = boxes(4)
    clouds = [pcs.Cloud(shape[: 100 + index]) for index, shape in enumerate(shapes)]
    grid = {"head": ["kernel", "bank"], **{f"encoder__{name}": [value] for name, value in SMALL.items()}}
    search = GridSearchCV(ShapeClassifier(), grid, cv=2, error_score="raise").fit(clouds, pd.Series(labels))
    assert search.best_score_ == 1
    assert pickle.loads(pickle.dumps(search)).score(shapes, labels) == 1
    assert make_pipeline(ShapeEncoder(**SMALL), RidgeClassifier()).fit(shapes, labels).score(shapes, labels) == 1


def test_changing_the_encoder_does_not_spoil_a_fitted_model(model):
    shapes, labels = boxes(3)
    model.fit(shapes, labels).encoder.set_params(dim=20)
    assert model.score(shapes, labels) == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "expected 3 labels, one for each shape, got 2"),
        (np.eye(3), r"got an array of shape \(3, 3\)"),
        ([0, np.nan, 1], "shape 1 has NaN"),
        (["a", None, "b"], "shape 1 has None"),
        (["a", "b", float("nan")], "shape 2 has nan"),
        (None, "got None"),
    ],
)
def test_bad_labels_are_refused_before_any_encoding(labels, message, encoded):
    with pytest.raises(ValueError, match=message):
        ShapeClassifier().fit(boxes(1)[0], labels)
    assert not encoded


@pytest.mark.parametrize("method", ["predict", "predict_proba", "transform", "neighbors", "novelty", "save"])
def test_an_unfitted_model_says_so(method):
    with pytest.raises(NotFittedError, match="call fit first"):
        getattr(ShapeClassifier(), method)(boxes(1)[0])


def test_few_shot_encodes_each_shape_once(encoded):
    options = {
        "way": [2, 3],
        "shot": [1, 2],
        "episodes": 6,
        "head": ["kernel", "bank"],
        "encoder": ShapeEncoder(**SMALL),
    }
    table = few_shot(boxes(4), boxes(3, seed=1), **options)
    assert sum(encoded) == 21
    assert len(table) == 8 and (table.episodes == 6).all() and (table.accuracy > 0.9).all()
    assert ((table.low <= table.accuracy) & (table.accuracy <= table.high)).all()
    assert table.equals(few_shot(boxes(4), boxes(3, seed=1), **options))
    with pytest.raises(ValueError, match="need 5 classes"):
        few_shot(boxes(4))


def test_few_shot_never_asks_about_an_example_or_its_group():
    noise = np.random.default_rng(0).random((16, 128, 3)).repeat(3, 0)
    data = (noise, np.arange(48) // 24, np.arange(48) // 3)
    assert few_shot(data, way=2, shot=6, episodes=20, encoder=ShapeEncoder(**SMALL)).accuracy[0] < 0.7


def test_given_episodes_share_their_encodings(encoded):
    table = score_episodes([(boxes(2), boxes(3, seed=1))] * 4, encoder=ShapeEncoder(**SMALL))
    assert sum(encoded) == 15
    assert table[["way", "shot", "episodes", "accuracy"]].to_numpy().tolist() == [[3, 2, 4, 1]]


def test_modelnet10(shared):
    train, test = pcs.datasets.load(shared / "data" / "modelnet10.npz")
    known, asked = (ShapeEncoder().transform(side.points) for side in (train, test))
    for head, least in [("kernel", 0.935), ("bank", 0.895)]:
        model = ShapeClassifier("precomputed", head).fit(known, train.labels)
        accuracy = model.score(asked, test.labels)
        assert accuracy >= least
        assert pcs.metrics.calibration_error(model.predict_proba(asked), test.labels) <= 0.06
        assert model.compress(prototypes=750).score(asked, test.labels) >= accuracy - 0.01
