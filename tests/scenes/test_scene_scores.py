import numpy as np
import pytest
from sklearn import metrics as oracle

from pcstudio.metrics import scene_scores


def test_a_case_worked_by_hand():
    scores = scene_scores([0, 0, 0, 5, 5, -1], [0, 0, 5, 5, 9, 3])
    assert scores.iou == pytest.approx({0: 2 / 3, 5: 1 / 3})
    assert scores[:3] == pytest.approx((1 / 2, 7 / 12, 3 / 5))
    assert (scores.classes.tolist(), scores.confusion.tolist()) == ([0, 5, 9], [[2, 1, 0], [0, 1, 1], [0, 0, 0]])


@pytest.mark.parametrize("seed", range(5))
def test_scenes_are_pooled_as_scikit_learn_scores_their_points(seed):
    random = np.random.default_rng(seed)
    truth = [random.integers(-1, top, 20 * top).astype(np.int8) for top in (3, 40, 0, 9)]
    predicted = [random.integers(45, size=len(labels)) for labels in truth]
    right, given = np.concatenate(truth), np.concatenate(predicted)
    right, given = right[right >= 0], given[right >= 0]
    present = {"labels": np.unique(right), "average": "macro"}
    expected = oracle.jaccard_score(right, given, **present), oracle.recall_score(right, given, **present)
    assert scene_scores(truth, predicted)[:3] == pytest.approx((*expected, np.mean(right == given)))


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        ([-1], [0], "nothing to score"),
        ([], [], "nothing to score"),
        ([0, 1], [0], "length 2"),
        ([[0, 1]], [[0]], "shape"),
        ([0], [0.5], "whole numbers"),
        (np.arange(5000), np.arange(5000), "instance numbers"),
    ],
)
def test_bad_input_is_named(truth, predicted, message):
    with pytest.raises(ValueError, match=message):
        scene_scores(truth, predicted)
