import pytest

import sklearn_xgbgpu
from sklearn_xgbgpu import XGBGPUClassifier


def test_a_warning_points_at_the_users_line():
    with pytest.warns(sklearn_xgbgpu.XGBGPUWarning, match="count as two classes") as caught:
        XGBGPUClassifier(n_estimators=2).fit([[0], [1]] * 10, ["fuel", "Fuel"] * 10)
    assert {each.filename for each in caught} == {__file__}


def test_errors_have_public_types(tmp_path):
    with pytest.raises(sklearn_xgbgpu.ArgumentError):
        XGBGPUClassifier(n_estimators=0).fit([[0], [1]], [0, 1])
    with pytest.raises(sklearn_xgbgpu.DataError):
        XGBGPUClassifier().fit([[0], [1]], [0, 0])
    with pytest.raises(sklearn_xgbgpu.MemoryPlanError):
        XGBGPUClassifier(memory_limit="1MiB").fit([[0], [1]], [0, 1])
    (tmp_path / "model.ubj").write_text("no model")
    with pytest.raises(sklearn_xgbgpu.ModelFileError):
        sklearn_xgbgpu.load_model(tmp_path / "model.ubj")
