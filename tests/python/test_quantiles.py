"""A quantile of a whole large table is exact, also where a sample of it misleads."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 131_072
SHARES = [0, 0.001, 0.3, 0.5, 0.999, 1]


def test_quantiles_of_all_rows_equal_numpys(project):
    chance, rows = np.random.default_rng(1), np.arange(ROWS)
    columns = {
        "spread": chance.lognormal(size=ROWS),
        "in_step": np.where(rows % 8 == 0, 1e9, 0) + rows,
        "two_values": (rows >= ROWS / 2).astype(float),
        "sparse": np.where(chance.random(ROWS) < 0.9, np.nan, chance.normal(size=ROWS)),
    }
    pq.write_table(
        pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()}),
        project.path("t.parquet"),
    )
    project.write("assets/t.yaml", "source: { files: t.parquet }")
    project.tidegate("run")
    for name, values in columns.items():
        asked = ", ".join(f"quantile({name}, {float(share)})" for share in SHARES)
        assert project.rows(f"select {asked} from t")[0] == pytest.approx(np.nanquantile(values, SHARES), rel=1e-14)
