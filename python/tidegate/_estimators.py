"""Stores a fitted estimator, and asks it for one number a row."""

from __future__ import annotations

import math
import pickle
from contextlib import suppress
from typing import Any

import pyarrow as pa

from ._frames import Crossing, Kind, UnfitError, in_zone


def for_learning(rows: pa.Table, kind: Kind) -> pa.Table:
    """scikit-learn knows a missing number as NaN and trips over `pandas.NA`, so pandas gets floats where exact."""
    for index, column in enumerate(rows.columns if kind == "pandas" else ()):
        if column.null_count and column.type in (pa.int64(), pa.bool_(), pa.float64()):
            # The cast refuses an integer that a float would round.
            with suppress(pa.ArrowInvalid):
                rows = rows.set_column(index, rows.field(index).name, column.cast(pa.float64()).fill_null(math.nan))
    return rows


def store(estimator: Any, kind: Kind, zone: str) -> bytes:
    """With the kind of frame and the zone that it was trained on."""
    if not (hasattr(estimator, "predict") or hasattr(estimator, "predict_proba")):
        found = "None" if estimator is None else f"a `{type(estimator).__name__}`"
        raise UnfitError(f"{found} has neither `predict` nor `predict_proba`; return the fitted estimator")
    try:
        return pickle.dumps((estimator, kind, zone), protocol=5)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UnfitError(
            f"the estimator cannot be pickled ({error}); define its classes and functions at the top of a file, "
            "and use no lambda"
        ) from None


def load(stored: bytes) -> Any:
    return pickle.loads(stored)


def predict(loaded: Any, rows: pa.Table, classes: bool) -> bytes:
    """The predictions, as this machine's doubles."""
    import numpy as np

    estimator, kind, zone = loaded
    # scikit-learn insists on the very columns that it was fitted on, in their order.
    fitted_on = list(getattr(estimator, "feature_names_in_", ()))
    if fitted_on and set(fitted_on) <= set(rows.column_names):
        rows = rows.select(fitted_on)
    rows = for_learning(in_zone(rows, zone), kind)
    frame = Crossing([rows]).frame(rows, kind)
    by_probability = classes and hasattr(estimator, "predict_proba")
    if not (by_probability or hasattr(estimator, "predict")):
        raise UnfitError("the estimator needs `predict`, since its label is not true or false")
    answer = estimator.predict_proba(frame) if by_probability else estimator.predict(frame)
    try:
        values = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError):
        raise UnfitError("the estimator's predictions are not numbers") from None
    if values.ndim == 2 and by_probability:
        labels = list(getattr(estimator, "classes_", [0, 1][-values.shape[1] :]))
        if len(labels) != values.shape[1] or not set(labels) <= {0, 1}:
            raise UnfitError("the estimator's classes must be false and true, or 0 and 1")
        values = values[:, labels.index(1)] if 1 in labels else np.zeros(len(values))
    if values.shape not in ((rows.num_rows,), (rows.num_rows, 1)):
        raise UnfitError(f"the estimator gave predictions of shape {values.shape} for {rows.num_rows:,} rows")
    if not np.isfinite(values).all():
        raise UnfitError("the estimator predicted NaN or infinity; does it handle missing inputs?")
    return values.tobytes()
