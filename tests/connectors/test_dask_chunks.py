"""Labels and weights join the rows of a Dask collection by position, however each is chunked."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import classifier, make_arrays

X, Y = make_arrays(120, 3)
WEIGHTS = np.linspace(0.5, 2, len(Y))


def of_unknown_sizes(values, chunks):
    array = da.from_array(values, (chunks, *values.shape[1:]))
    return array[da.ones(len(values), chunks=(chunks,), dtype=bool)]


FEATURES = {
    "array": lambda: da.from_array(X, ((40, 0, 80), 4)),
    "filtered": lambda: of_unknown_sizes(X, (40, 50, 30)),
    "frame": lambda: dd.from_pandas(pd.DataFrame(X), npartitions=3),
}
COLUMNS = {
    "as many chunks": lambda values: da.from_array(values, ((10, 100, 10),)),
    "more chunks": lambda values: da.from_array(values, 7),
    "filtered": lambda values: of_unknown_sizes(values, (70, 20, 30)),
    "series": lambda values: dd.from_pandas(pd.Series(values), chunksize=50),
}


@pytest.mark.parametrize(
    ("features", "column"),
    [(f, c) for f in FEATURES for c in COLUMNS if (f, c) != ("frame", "series")],
)
def test_other_chunks_give_the_same_model(features, column):
    rows, y, weights = FEATURES[features](), COLUMNS[column](Y), COLUMNS[column](WEIGHTS)
    model = classifier(backend="local")
    model.fit(rows, y, weights, X_val=rows, y_val=y, sample_weight_val=weights)
    expected = classifier().fit(X, Y, WEIGHTS, X_val=X, y_val=Y, sample_weight_val=WEIGHTS)
    np.testing.assert_allclose(model.history_["log_loss"], expected.history_["log_loss"], 1e-5)
    assert model.score(rows, y, weights) == pytest.approx(expected.score(X, Y, WEIGHTS))


def test_another_length_is_refused():
    with pytest.raises(ValueError, match="120 rows but sample_weight has 119"):
        classifier(backend="local").fit(FEATURES["array"](), Y, da.ones(119, chunks=40))
