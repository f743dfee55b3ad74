import copy

import numpy as np
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from toy_training import BUSH, GROUND, TINY, WALL, YARDS, segmenter, weights, yard

import pcstudio as pcs
from pcstudio.datasets.sets import SceneSet
from pcstudio.pids import Architecture, SceneSegmenter

UNSEEN = yard(9)


@pytest.fixture(scope="module")
def trained():
    return segmenter(steps=60).fit(YARDS, validation=[UNSEEN])


def changed(cloud, **parts):
    return pcs.Cloud(**{"points": cloud.points, "labels": cloud.labels, "fields": cloud.fields} | parts)


def test_it_learns_and_labels_every_point_in_order(trained):
    assert trained.classes_.tolist() == [GROUND, WALL, BUSH]
    assert trained.score(UNSEEN) > 0.8
    labels, chances = trained.predict(UNSEEN), trained.predict_proba([UNSEEN])[0]
    assert (trained.classes_[chances.argmax(1)] == labels).all()
    np.testing.assert_allclose(chances.sum(1), 1, atol=1e-5)
    order = np.random.default_rng(0).permutation(len(UNSEEN))
    shuffled = pcs.Cloud(UNSEEN.points[order], fields={"colors": UNSEEN.fields["colors"][order]})
    assert (trained.predict(shuffled) == labels[order]).all()
    assert trained.transform(UNSEEN).shape == (len(UNSEEN), 8)


def test_the_history_follows_the_run(trained):
    history = trained.history_
    assert history.step.tolist() == list(range(5, 61, 5))
    assert history.loss.iloc[-1] < history.loss.iloc[0] / 2
    assert history.miou.iloc[-1] > history.miou.iloc[0]
    assert history.validation_miou.iloc[-1] == trained.score(UNSEEN)


def test_millimetres_at_map_coordinates_train_as_metres_do(trained):
    def moved(cloud):
        return changed(cloud, points=cloud.points * 1000 + [5e8, 4e9, 1e5])

    model = segmenter(steps=60).fit([moved(cloud) for cloud in YARDS])
    assert model.inputs_.cell == pytest.approx(1000 * trained.inputs_.cell)
    assert model.score(moved(UNSEEN)) > 0.8


@pytest.mark.parametrize("votes", [1, 3])
def test_tiles_and_votes_keep_the_labels(trained, votes):
    model = copy.copy(trained).set_params(votes=votes)
    row = [yard(seed, 60) for seed in range(40)]
    points = np.concatenate([cloud.points + np.array([6.0 * place, 0, 0]) for place, cloud in enumerate(row)])
    long = pcs.Cloud(points, fields={"colors": np.concatenate([cloud.fields["colors"] for cloud in row])})
    assert (model.predict(long, tile_points=2500) != model.predict(long)).mean() < 0.001
    assert model.score(UNSEEN) > 0.8
    assert np.array_equal(model.predict_proba(UNSEEN), trained.predict_proba(UNSEEN)) == (votes == 1)


FIRST = YARDS[0]
AWKWARD = {
    "five points": [pcs.Cloud(np.random.default_rng(0).random((5, 3)), [0, 0, 1, 1, 1])],
    "five points in one place": [pcs.Cloud(np.ones((5, 3)), [0, 0, 1, 1, 1])],
    "one point": [pcs.Cloud(np.ones((1, 3)), [3])],
    "a class missing from a scene": [FIRST, changed(FIRST, labels=FIRST.labels.clip(max=WALL))],
    "an unlabelled scene": [FIRST, changed(FIRST, labels=np.full(len(FIRST), -1))],
    "one labelled point": [changed(FIRST, labels=np.r_[4, np.full(len(FIRST) - 1, -1)])],
    "a far outlier": [changed(FIRST, points=np.r_[[[1e6, -1e6, 1e6]], FIRST.points[1:]])],
    "a far outlier with its own class": [
        changed(FIRST, points=np.r_[[[1e9, 0, 0]], FIRST.points[1:]], labels=np.r_[9, FIRST.labels[1:]])
    ],
}


@pytest.mark.parametrize("options", [{"balls": 1}, {"radius": 1.0}], ids=str)
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_scenes_give_finite_answers(name, options):
    clouds = AWKWARD[name]
    model = segmenter(steps=3, **options).fit(clouds)
    assert np.isfinite(model.history_.to_numpy()).all()
    for cloud, chances in zip(clouds, model.predict_proba(clouds), strict=True):
        assert chances.shape == (len(cloud), len(model.classes_))
        assert np.isfinite(chances).all()


def test_a_bad_scene_anywhere_is_named_before_training_and_loses_nothing():
    model = segmenter().fit(YARDS)
    before = weights(model)
    spoilt = changed(FIRST, fields={"colors": np.r_[[[np.nan] * 3], FIRST.fields["colors"][1:] / 255]})
    for bad, message in [
        (spoilt, r"'colors' of cloud 1\b.*NaN"),
        (changed(FIRST, fields={}), "cloud 1 has no 'colors'"),
        (changed(FIRST, labels=None), "cloud 1 has no labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit([FIRST, bad, *[FIRST] * 30], callback=pytest.fail)
        with pytest.raises(ValueError, match=f"validation: .*{message}"):
            model.fit(YARDS, validation=[FIRST, bad], callback=pytest.fail)
    with pytest.raises(ValueError, match="has no 'colors'"):
        model.predict(FIRST.points)
    assert torch.equal(weights(model), before)


def test_the_input_fields_can_be_chosen():
    clouds = [changed(cloud, fields={"echo": cloud.labels + 0.0, **cloud.fields}) for cloud in YARDS]
    assert segmenter(steps=1).fit(clouds).inputs_.names == ("height", "colors")
    assert segmenter(steps=1, features=["echo"]).fit(clouds).network_.stem.inputs == 2
    bare = segmenter(steps=1, features=None, cell=0.3, limits=[5, 6, 7, 8, 9])
    bare.fit(FIRST.points, FIRST.labels, validation=(FIRST.points, FIRST.labels))
    assert (bare.inputs_.cell, bare.inputs_.limits, bare.network_.stem.inputs) == (0.3, (5, 6, 7, 8, 9), 1)


def test_fine_tuning_learns_new_classes_from_the_old_weights(trained):
    before = weights(trained)
    relabelled = [changed(cloud, labels=np.where(cloud.labels == GROUND, GROUND, 11)) for cloud in [*YARDS, UNSEEN]]
    tuned = trained.fine_tune(relabelled[:2], steps=15, freeze=True)
    assert tuned.classes_.tolist() == [GROUND, 11]
    assert tuned.score(relabelled[2]) > 0.85
    assert np.array_equal(tuned.transform(UNSEEN), trained.transform(UNSEEN))
    assert not np.array_equal(trained.fine_tune(relabelled[:2], steps=1).transform(UNSEEN), trained.transform(UNSEEN))
    strangers = trained.fine_tune(FIRST, FIRST.labels + 20, steps=1)
    assert strangers.classes_.tolist() == (trained.classes_ + 20).tolist()
    assert torch.equal(weights(trained), before)
    with pytest.raises(ValueError, match="keeps the model's cell"):
        trained.fine_tune(YARDS, cell=1)


def test_fine_tuning_matches_classes_by_name():
    def named(names, labels):
        return SceneSet([lambda: changed(FIRST, labels=labels)], names, ids=["yard"])

    codes = np.unique(FIRST.labels, return_inverse=True)[1]
    old = segmenter().fit(named(["ground", "wall", "bush"], codes))
    new = old.fine_tune(named(["bush", "fence", "ground"], 2 - codes), steps=1, learning_rate=1e-12)
    rows, old_rows = new.network_.head.classes.weight, old.network_.head.classes.weight
    assert [torch.allclose(rows[2 - place], old_rows[place]) for place in range(3)] == [True, False, True]


@pytest.mark.parametrize("name", ["semantickitti", "s3dis", "proxy"])
def test_the_presets_train(name):
    model = SceneSegmenter.preset(name, architecture=TINY, steps=2, balls=2, device="cpu").fit(YARDS)
    assert model.inputs_.cell == (0.04 if name == "s3dis" else 0.06)
    assert np.isfinite(model.predict_proba(FIRST)).all()


def test_the_presets_have_the_published_sizes():
    assert SceneSegmenter.preset("semantickitti")._design().parameters(2, 19) == 407_491
    assert SceneSegmenter.preset("s3dis")._design().parameters(5, 13) == 1_426_605
    assert pcs.pids.ShapeClassifier.preset("modelnet40")._design().parameters(1, 40) == 466_444
    with pytest.raises(ValueError, match="'semantickitti', 's3dis', 'proxy', got 'modelnet40'"):
        SceneSegmenter.preset("modelnet40")


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("architecture", "modelnet40"),
        ("architecture", "resnet"),
        ("architecture", 3),
        ("steps", 0),
        ("steps", 2.5),
        ("balls", 0),
        ("batch_points", 1),
        ("radius", -1),
        ("balance", 2),
        ("mirror", "w"),
        ("stretch", 1),
        ("field_dropout", 2),
        ("loss", "hinge"),
        ("optimizer", "lion"),
        ("learning_rate", float("nan")),
        ("dropout", 1),
        ("norm_eps", 0),
        ("votes", 0),
        ("report_every", 0),
        ("limits", [4, 4]),
        ("random_state", -1),
    ],
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(ValueError, match=option):
        segmenter(**{option: value}).fit(YARDS)


def test_it_is_a_scikit_learn_estimator():
    model = segmenter(architecture=Architecture.parse(TINY), steps=2)
    for use in (model.predict, model.transform, model.fine_tune):
        with pytest.raises(NotFittedError):
            use(FIRST)
    assert not hasattr(model, "history_")
    search = GridSearchCV(model, {"steps": np.array([1, 2])}, cv=2, error_score="raise").fit(YARDS)
    assert len(search.best_estimator_.predict(FIRST)) == len(FIRST)
