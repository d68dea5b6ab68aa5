"""The estimator's model as fitted attributes, as a file and in a pickle."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xgboost
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.urls import shown

from .._data.classes import as_numpy
from .._model import credentials, saved_arguments, storage
from .._model.model import Model

if TYPE_CHECKING:
    import onnx

# The model's key in a pickle. With a space, it cannot be the name of a user's attribute.
_SEALED = "sealed model"


class PersistenceMixin(BaseEstimator):
    _model: Model

    def get_booster(self) -> xgboost.Booster:
        """Get the model as stock XGBoost sees it.

        Returns
        -------
        xgboost.Booster
            A softprob booster, which is built at the first call and then kept. It takes rows as
            `to_dmatrix` encodes them. With a linear start it has a feature more than the columns
            give, and so refuses other rows.
        """
        check_is_fitted(self)
        return self._model.booster

    def save_model(
        self,
        path: str | os.PathLike,
        *,
        compact: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one file, atomically, for `load_model`. By default it is a stock XGBoost model.

        Parameters
        ----------
        path : path or URL
            Where to write. The file is JSON if it is named `*.json`, and UBJSON otherwise.
        compact : bool, default=False
            Write a much smaller file, which only `load_model` opens, and which cannot be JSON.
            It is exact, but for `shared` trees of format 1 or 2, whose leaves it rounds to 8 bits.
        storage_options : dict, optional
            Passed to the fsspec file system.
        """
        check_is_fitted(self)
        url = os.fspath(path)
        is_json = url.endswith(".json")
        if compact and is_json:
            raise ArgumentError(
                f"A compact file is not JSON. Choose another name than {shown(url)}."
            )
        data = self._model.to_bytes("compact" if compact else "json" if is_json else "ubj")
        storage.write_atomically(url, data, storage_options)

    def load_model(
        self, path: str | os.PathLike, *, storage_options: Mapping[str, Any] | None = None
    ) -> Self:
        """Open a file from `save_model` in this estimator, as XGBoost's do and MLflow expects.

        Parameters
        ----------
        path : path or URL
            The file.
        storage_options : dict, optional
            Passed to the fsspec file system.

        Returns
        -------
        XGBGPUClassifier
            This estimator, with the saved model and arguments. Those about machines stay.
        """
        url = os.fspath(path)
        model = Model.from_bytes(storage.read(url, storage_options), shown(url))
        arguments = saved_arguments.from_json(model.record.arguments, model.classes)
        return self.set_params(**arguments)._adopt(model)

    def to_onnx(self) -> "onnx.ModelProto":
        """Convert the model, with its encoding of the columns, to ONNX. Needs the `onnx` extra.

        The result needs ONNX Runtime 1.24.

        Returns
        -------
        onnx.ModelProto
            It has an input for each column that the model reads: strings for text, and float64
            for the rest, with dates as seconds since 1970. A matrix of numbers is one input, `X`.
            The outputs are `prediction` and `probabilities`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_xgbgpu import XGBGPUClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> exported = XGBGPUClassifier(n_estimators=10).fit(X, y).to_onnx()
        >>> exported.graph.input[0].name
        'sepal length (cm)'
        """
        from .._onnx.conversion import to_onnx

        check_is_fitted(self)
        return to_onnx(self._model)

    def _adopt(self, model: Model) -> Self:
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(attributes(model))
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Hold the model as its file, in place of all that can be read back from it."""
        state = credentials.guarded(super().__getstate__())
        if model := state.get("_model"):
            derived = [name for name, v in attributes(model).items() if _equal(v, state.get(name))]
            state = {name: value for name, value in state.items() if name not in derived}
            state[_SEALED] = bytes(model.to_bytes("lossless"))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if _SEALED in state:
            self._adopt(Model.from_bytes(state[_SEALED]))
        elif "_model" in state:  # as the first release wrote it, with fewer attributes
            self._adopt(state["_model"])
            state.pop("feature_importances_", None)  # ours differ in their last bits
        super().__setstate__({name: value for name, value in state.items() if name != _SEALED})

    def __copy__(self) -> Self:
        """Share the model, since callbacks get a copy every round."""
        other = object.__new__(type(self))
        other.__dict__ = dict(vars(self))
        return other

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")


def _equal(value: Any, other: Any) -> bool:
    return value.equals(other) if isinstance(value, pd.DataFrame) else np.array_equal(value, other)


def attributes(model: Model) -> dict[str, Any]:
    """Give the fitted attributes by name."""
    record, schema = model.record, model.schema
    labels = pd.Index(as_numpy(record.report_labels), name="class")
    report = pd.DataFrame(record.class_report, labels)
    fitted = {
        "_model": model,
        "classes_": model.classes,
        "n_features_in_": len(schema.columns),
        "feature_importances_": model.importances(),
        "text_features_": model.linear.text_columns if model.linear else [],
        "best_iteration_": len(model.trees) - 1,
        "calibration_factor_": record.calibration_factor,
        "history_": pd.DataFrame(record.history),
        "class_report_": report,
    }
    plain = "best_score params strategy backend device prior_correction rows_per_worker memory_plan"
    fitted |= {f"{name}_": getattr(record, name) for name in plain.split()}
    if schema.is_named:
        fitted["feature_names_in_"] = np.array(schema.names, object)
    return fitted
