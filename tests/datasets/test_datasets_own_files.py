import numpy as np

import pcstudio as pcs


def test_six_ply_files_give_labels_scores_and_a_picture(tmp_path):
    rng = np.random.default_rng(0)
    for name, sides in {"plate": (1, 1, 0.05), "pole": (0.05, 0.05, 1)}.items():
        (tmp_path / name).mkdir()
        for number in range(3):
            pcs.write(tmp_path / name / f"{number}.ply", pcs.Cloud(rng.random((300 + number, 3)) * sides))

    train, test = pcs.datasets.load(tmp_path)
    model = pcs.npnet.ShapeClassifier().fit(train.points, train.labels)
    labels = [test.class_names[label] for label in model.predict(test.points)]
    scores = model.predict_proba(test.points)
    picture = pcs.show(test.points[0])._repr_mimebundle_()[0]["image/png"]

    assert labels == ["plate", "pole"]
    assert (scores.diagonal() > 0.5).all()
    assert len(picture) > 1000
