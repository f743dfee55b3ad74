import numpy as np
import pytest

from pcstudio.search import RandomForestPredictor, Space, compare_searches, evolve, pareto_front

NAMES = [f"x{number}" for number in range(12)]
SPACE = Space({name: range(1, 9) for name in NAMES}, cost=lambda frame: frame.sum(axis=1))
SMALL = {"population": 30, "tournament": 20, "children": 30, "rounds": 60}


def near_six(frame):
    return -((frame[NAMES] - 6) ** 2).sum(axis=1)


def test_it_finds_the_optimum_and_scores_each_candidate_once():
    seen = []
    found = evolve(SPACE, lambda frame: seen.extend(map(tuple, frame.values)) or near_six(frame), beta=0, **SMALL)
    assert found.best(1)[NAMES].values.tolist() == [[6] * 12]
    assert len(seen) == len(set(seen)) == len(found.candidates)
    assert found.best(5).fitness.is_monotonic_decreasing
    assert found.candidates.equals(evolve(SPACE, near_six, beta=0, **SMALL).candidates)


def test_minimising_mirrors_maximising():
    low = evolve(SPACE, lambda frame: -near_six(frame), direction="minimize", **SMALL)
    high = evolve(SPACE, near_six, **SMALL)
    assert low.front[NAMES].equals(high.front[NAMES])
    np.testing.assert_allclose(low.fitness, high.fitness)


def test_fitness_is_the_papers_objective():
    frame = SPACE.sample(40)
    forest = RandomForestPredictor(SPACE).fit(frame, scores := near_six(frame).to_numpy())
    met = evolve(SPACE, forest, **SMALL | {"rounds": 3}).candidates
    expected = (forest.predict(met) - scores.mean()) / scores.std() - 0.5 * np.log(met[NAMES].sum(axis=1))
    np.testing.assert_allclose(met.fitness, expected)


def test_a_higher_beta_gives_cheaper_winners():
    costs = [evolve(SPACE, near_six, beta=beta, **SMALL).best(1).cost.item() for beta in (0, 5, 100)]
    assert costs[0] > costs[1] > costs[2]


def test_a_budget_that_no_random_candidate_meets_is_reached_and_kept():
    found = evolve(SPACE, near_six, budget=24, constraint=lambda config: config["x0"] != 2, **SMALL)
    assert found.rounds.min() > 0
    assert found.costs.max() == 24
    assert (found.candidates.x0 != 2).all()
    with pytest.raises(ValueError, match="within the budget"):
        evolve(SPACE, near_six, budget=11, **SMALL)


def test_one_child_a_round_is_ageing_evolution():
    found = evolve(SPACE, near_six, beta=0, population=20, tournament=5, children=1, rounds=300)
    assert np.bincount(found.rounds)[1:].max() == 1
    assert found.scores.max() > found.scores[found.rounds == 0].max() + 20


def test_failed_scores_and_tiny_spaces_do_no_harm():
    space = Space({"cost": [1, 2, 3]})
    found = evolve(space, lambda frame: frame.cost.where(frame.cost < 3), rounds=5)
    assert found.best().cost.tolist() == [2, 1]
    with pytest.raises(ValueError, match="needs a cost"):
        _ = found.front
    with pytest.raises(ValueError, match="need a cost"):
        evolve(space, near_six, budget=2)


def test_the_best_row_of_a_sparse_table_is_found():
    frame = SPACE.sample(500)
    found = evolve(Space.from_table(frame), near_six, **SMALL)
    assert found.scores.max() == near_six(frame).max() > found.scores[found.rounds == 0].max()


def test_a_predictor_whose_fields_are_in_another_order_is_refused():
    frame = SPACE.sample(10)
    forest = RandomForestPredictor(SPACE, trees=2).fit(frame, frame.x0)
    with pytest.raises(ValueError, match="another order"):
        evolve(Space(dict(reversed(SPACE.fields.items()))), forest)


@pytest.mark.parametrize("objective", [lambda c: 1 if c["x0"] > 2 else 0, lambda c: sum(c.values()), lambda c: 1.0])
def test_a_function_of_one_config_is_explained(objective):
    with pytest.raises(ValueError, match="function f of one config"):
        evolve(SPACE, objective)


@pytest.mark.parametrize("seed", range(5))
def test_the_front_is_what_nothing_dominates(seed):
    costs, scores = np.random.default_rng(seed).integers(12, size=(2, 60))
    points = set(zip(costs, scores, strict=True))
    free = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)}
    assert [(costs[row], scores[row]) for row in pareto_front(costs, scores)] == sorted(free)


def test_table_8_retrains_every_methods_winners_once(tmp_path):
    space = Space({name: range(1, 5) for name in NAMES[:4]}, cost=lambda frame: frame.sum(axis=1))
    frame, calls = space.sample(40), []
    scores = frame @ [4, 3, 2, 1]

    def retrain(config, seed):
        calls.append((*config.values(), seed))
        return np.dot(list(config.values()), [4, 3, 2, 1])

    table, runs = compare_searches(space, frame, scores, retrain, tmp_path, winners=2, seeds=2, budget=10)
    assert table.index.tolist() == ["random", "sparse", "dense-sparse"]
    assert table.loc["random", "mean"] == scores[space.cost(frame) <= 10].nlargest(2).mean()
    assert table.loc["dense-sparse", "max"] >= table.loc["random", "min"]
    assert len(runs) == 12
    assert space.cost(runs).max() <= 10
    assert len(calls) == len(set(calls)) == len(runs.drop_duplicates())


def test_searches_for_a_low_score_mirror_those_for_a_high_one(tmp_path, monkeypatch):
    monkeypatch.setattr("pcstudio.search.winners._EVOLVED", ("gaussian-process",))
    space = Space({"a": range(1, 9), "b": range(1, 9)}, cost=lambda frame: frame.a)
    frame, means = space.sample(20), []
    for direction, sign in ("maximize", 1), ("minimize", -1):

        def score(config, seed=0, sign=sign):
            return sign * (config["a"] + 1.1 * config["b"])

        found = compare_searches(space, frame, score(frame), score, tmp_path / direction, direction=direction)
        means.append(found.table["mean"].tolist())
    assert means[0] == pytest.approx(-np.array(means[1])) and means[0][1] > means[0][0]
