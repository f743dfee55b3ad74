from test_explorers_in_lab import tile
from test_scenes_in_lab import changes

SETUP = """
space = pcs.search.Space.pids("compact")
table = space.sample(40)
table["score"] = table["repeat_score"] = np.log(space.cost(table))
small = pcs.search.DenseSparsePredictor(space, width=16, epochs=3, pretrain=False)
search = pcs.widgets.SearchLab(space, table, predictor=small, evaluate=lambda config, seed: 1.25, rounds=3)
search
"""
ODD = """
odd = pcs.search.Space({"<i>op</i>": ["<img src=x>", "$a$"], "size": range(1, 13)}, cost=lambda rows: rows["size"])
noisy = odd.sample(24).assign(score=np.arange(24) % 5, repeat_score=-np.arange(24) % 5 * (np.arange(24) % 2))
small = pcs.search.DenseSparsePredictor(odd, width=16, epochs=3, pretrain=False)
fitting, search = (kind(odd, noisy, predictor=small) for kind in (pcs.widgets.PredictorLab, pcs.widgets.SearchLab))
display(fitting, search)
"""


def test_search_and_predictor_labs(lab):
    output = lab.run(SETUP)
    lab.until("'winner' in search.wait().result")
    output.get_by_role("button", name="Train the winner").click()
    lab.until(lambda: tile(output, "Measured score").inner_text() == "1.25")
    other = output.get_by_role("group", name="width3", exact=True).locator("[aria-pressed=false]").first
    width = int(other.inner_text())
    changes(lab, tile(output, "Parameters").inner_text, other.click)
    assert lab.value("search.config['width3']") == width
    output.get_by_role("button", name="Back to the winner").click()
    lab.slide("Price of cost β", 0.9)
    output.get_by_text("β = 0.5").wait_for()
    lab.until("not search.busy")
    lab.click(output.locator(".point[style*='opacity: 1;'][style*='rgb(47, 134, 197)']").last)
    lab.until("search.config is not None")
    assert lab.value("search.charts['front'].picked[0]") == 0

    output = lab.run(ODD)
    output.get_by_text("Embeddings of <i>op</i>").wait_for()
    assert output.get_by_text("this proxy is mostly noise").count() >= 1
    output.get_by_label("Rank loss").uncheck()
    output.get_by_text("both off").wait_for()
    output.get_by_role("button", name="<img src=x>").click()
    lab.choose("size", "7")
    lab.until("search.config == {'<i>op</i>': '<img src=x>', 'size': 7}")
    assert not output.locator(".pcs-studio img, .pcs-editor i").count()
