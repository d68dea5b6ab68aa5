"""Class codes or probabilities as named columns."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .._model.model import label_text


def as_pandas(output: np.ndarray, classes: np.ndarray, index: Any) -> Any:
    """Turn codes into a series of labels, and probabilities into a frame."""
    if output.dtype.kind == "f":
        return pd.DataFrame(output, index, classes)
    return pd.Series(pd.Series(classes).array.take(output), index, name="prediction")


def as_arrow(output: np.ndarray, classes: pa.Array) -> pa.RecordBatch:
    if output.dtype.kind == "f":
        return pa.record_batch(list(output.T), list(map(label_text, classes.to_pylist())))
    return pa.record_batch({"prediction": classes.take(output)})
