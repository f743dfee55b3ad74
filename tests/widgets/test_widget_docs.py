import re
from pathlib import Path


def test_the_manuals_examples_run():
    manual, names = (Path(__file__).parents[2] / "docs" / "widgets.md").read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    assert names["viewer"].camera["azimuth"] == 90
    assert names["ripples"].text.text.startswith("Mean")
