import pandas as pd
import torch

import pcstudio as pcs


def test_a_reproduced_table_records_its_seed_data_and_versions(command, small_encoders):
    printed = command("reproduce", "npnet-6", "-o", "table.csv").out
    rows = pd.read_csv("table.csv").query("source == 'measured'")
    for words in ("seed 0", f"pcstudio {pcs.__version__}", f"torch {torch.__version__}"):
        assert words in printed
        assert len(rows) and rows["run"].str.contains(words, regex=False).all()
    assert "procedural shapes" in printed
