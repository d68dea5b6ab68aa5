"""What is particular to Modin. It pins pandas, so CI gives it an environment of its own."""

from importlib.util import find_spec

import numpy as np
import pytest
from clusters import on, table_of
from helpers import classifier, make_arrays, make_frame

pytestmark = [
    pytest.mark.skipif(not find_spec("modin"), reason="needs the `modin` extra"),
    on("ray"),
]
FRAME = make_frame(1201).assign(w=lambda frame: 1.0 + frame.index % 3)


def fit(*arguments):
    return classifier(n_workers=2, n_jobs=1).fit(*arguments)


def test_series_join_their_rows_by_position_and_nothing_is_collected(cluster, monkeypatch):
    import modin.pandas
    from modin.core.dataframe.pandas.dataframe.dataframe import PandasDataframe

    frame = FRAME.set_axis(FRAME.index % 7)
    rows = table_of("modin", frame, None)
    y = modin.pandas.Series(FRAME["label"].set_axis(FRAME.index[::-1]))  # partitioned otherwise
    with monkeypatch.context() as patch:
        patch.setattr(PandasDataframe, "to_pandas", lambda _: pytest.fail("collected"))
        model = fit(rows.drop(columns=["label", "w"]), y, rows["w"])
        predicted = model.predict(rows)
    assert (model.backend_, model.rows_per_worker_) == ("ray", [600, 601])
    proba = fit(rows, "label", "w").predict_proba(FRAME)
    np.testing.assert_array_equal(model.predict_proba(FRAME), proba)
    assert predicted.index.equals(frame.index)
    np.testing.assert_array_equal(predicted.modin.to_pandas(), model.predict(FRAME))


def test_pending_steps_unnamed_columns_and_empty_frames(cluster):
    import modin.pandas

    X, y = make_arrays()
    rows = (modin.pandas.DataFrame(X) * 2).iloc[::-1]
    model = fit(rows, y[::-1])
    np.testing.assert_array_equal(model.predict(rows).to_numpy(), model.predict(X[::-1] * 2))
    assert model.score(X * 2, modin.pandas.Series(y)) > 0.7
    assert model.predict_proba(rows[:0]).shape == (0, 12)


def test_bad_input(cluster):
    rows = table_of("modin", FRAME, None)
    with pytest.raises(ValueError, match="1,201 rows but y has 5"):
        fit(rows, rows["label"][:5])
    with pytest.raises(ValueError, match="X must have 2 dimensions"):
        fit(rows["c"], rows["label"])
    with pytest.raises(TypeError, match="on Pandas, and only Ray"):
        fit(rows.set_backend("Pandas"), "label")
    with pytest.raises(ValueError, match="no column 'shop'"):
        classifier(backend="local").fit(FRAME, "label").predict(rows.drop(columns="shop"))
