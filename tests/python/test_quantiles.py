"""A quantile of a whole large table is exact, also where most of its values are alike."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

# More than are ever put in order at once.
ROWS = 1_200_000
SHARES = [0, 0.001, 0.3, 0.5, 0.999, 1]


def test_quantiles_of_all_rows_equal_numpys(project):
    chance, rows = np.random.default_rng(1), np.arange(ROWS)
    columns = {
        "spread": chance.lognormal(size=ROWS),
        "close": 1e9 + rows / ROWS,
        "two_values": np.where(rows > 1_198_799, 1.0, -1.0),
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
