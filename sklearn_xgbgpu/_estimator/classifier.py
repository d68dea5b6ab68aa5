"""The estimator's arguments, and its fit."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.ulimits import explaining_ulimits

from .._backends.base import Backend
from .._fit.callbacks import Callbacks
from .._fit.settings import Settings
from .._fit.steps import fit
from .._model import credentials
from .._stopping.policies import StoppingPolicy
from .persistence import PersistenceMixin, attributes
from .predictions import PredictionMixin


class XGBGPUClassifier(CallbackSupportMixin, PredictionMixin, PersistenceMixin):
    """Gradient-boosted trees for many long-tailed classes, stopped on exact macro recall.

    The arguments from `learning_rate` to `tree_method` have XGBoost's names. None takes the
    strategy's default, which may depend on the data; `params_` shows what was used. With
    `shared`, some defaults adapt during the fit, and setting a number ends that.

    Parameters
    ----------
    n_estimators : int, optional
        The most boosting rounds: by default 500 with early stopping and 100 without.
    learning_rate : float, optional
        The factor on each tree's leaf values.
    max_depth : int or "auto", optional
        The most levels of splits in a tree. With "auto", the default, "shared" bounds a tree by
        its leaves instead. 0 is no limit, and needs `max_leaves` in `xgb_params`.
    max_bin : int, optional
        The most histogram bins for a feature.
    min_child_weight : float, optional
        The least sum of Hessians on either side of a split.
    max_delta_step : float, optional
        The cap on a leaf's value, before the learning rate. 0 is no cap.
    subsample : float or "auto", optional
        The share of the rows that a tree's splits are searched on. With "auto", the default,
        "shared" trains on a working set of bounded size. With any number it keeps every row in
        every round.
    colsample_bytree : float or "auto", optional
        The share of the features that a tree may split on.
    colsample_bynode : float or "auto", optional
        The share of the tree's features that a node chooses among.
    reg_lambda : float or "auto", optional
        L2 regularisation of the leaf values. "shared" pulls them towards their parents', and with
        "auto" pulls less as it learns. A number stays fixed.
    reg_alpha : float, optional
        L1 regularisation of the leaf values.
    gamma : float, optional
        The least gain for which a node is split.
    tree_method : {"hist", "approx"}, optional
        How splits are searched. "approx" needs the "per_class" strategy.
    xgb_params : dict, optional
        Further XGBoost parameters. One that cannot be honoured, such as dropout, is an error.
    strategy : {"auto", "per_class", "shared"}, default="auto"
        One tree per class and round, or one tree a round for all classes. "auto" takes "shared"
        from 11 classes on, unless a parameter needs "per_class".
    class_weight : "balanced" or dict, optional
        A factor on the training weights of each class, by label. "balanced" evens the classes out.
    prior_correction : float or "auto", default=0.0
        Subtracts this multiple of the log class shares from the margins, which trades accuracy
        for macro recall. "auto" picks it on the validation data.
    calibration : "temperature", optional
        Multiplies the margins by one factor, fitted on validation rows, so that a probability is
        the chance of being right. It changes no label.
    early_stopping : "auto", bool or StoppingPolicy, default="auto"
        "auto" tracks macro recall if there is validation data, or 5,000 rows to hold some out of.
    early_stopping_rounds : int, optional
        XGBoost's spelling of `early_stopping=Patience(rounds)`.
    validation_fraction : float, default=0.1
        The share of the rows to hold out when there is no validation data: by default, at random
        from each class. Of a very large table, the largest classes give less.
    validation_by_time : str or int, optional
        Hold out the latest rows by this column of dates or numbers. It stays a feature.
    validation_by_group : str or int, optional
        Hold out whole groups of the rows that share a value in this column. The model does
        not read it, and `predict` does not need it.
    refit : bool, default=False
        Once the rounds and the correction are chosen, train again with the held-out rows too.
    categorical_features : "auto" or list of column names or positions, default="auto"
        Strings and categorical columns are categories. A list adds others, such as codes.
    text_features : "auto" or list of column names or positions, default="auto"
        The columns to read as words, with a linear model that the trees start from. "auto" takes
        those that look like text and help on held-out rows. `[]` takes none.
    backend : str, DaskBackend, RayBackend or SparkBackend, default="auto"
        Where to train: "auto", "local", "dask", "ray" or "spark". An object also carries settings.
    device : {"auto", "cpu", "cuda"}, default="auto"
        What to train on. "auto" takes a GPU if there is a usable one.
    n_workers : int, optional
        The number of ranks that train together. None uses what is there.
    n_jobs : int, optional
        Threads for each worker. None uses what is there, and -2 all cores but one.
    memory_limit : int or str, optional
        The bytes that a fit may add on each worker's device, such as "22GiB". By default, what is
        free. The working set shrinks to fit, and on a CPU the fit ends before its trees would not.
        `float("inf")` turns the check off.
    checkpoint_dir : path or URL, optional
        A fit with the same data and settings resumes from the checkpoint kept here.
    warm_start : bool, default=False
        On the same rows, go on from the fitted model up to `n_estimators` rounds in all. Given the
        earlier rows with new ones, train afresh and say so. Given only new rows, add trees, which
        learn no new class, category or word.
    random_state : int or RandomState, optional
        The seed of the held-out split and of all sampling. None is 0, so fits repeat.
    verbose : bool, default=False
        Show the choices made and a progress bar.
    checkpoint_storage_options : dict, optional
        Passed to the fsspec file system of `checkpoint_dir`. No `repr`, pickle or file has them.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of `predict_proba`'s columns.
    n_features_in_ : int
        The number of input columns, less the label and the weights.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Absent if the columns had none.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the total gain of all splits, and of a linear start's gain.
    text_features_ : list of str
        The columns that are read as text.
    best_iteration_ : int
        The last round that the model keeps, from 0.
    best_score_ : float or None
        The tracked metric at that round. None without validation data.
    history_ : DataFrame
        One row a round, with its time, memory and validation scores.
    class_report_ : DataFrame
        Training rows, validation rows, recall and precision by class.
    params_ : dict
        The boosting parameters that were used, with "auto" for what adapts. Passing back those
        that are arguments gives the same model.
    strategy_ : str
        "per_class" or "shared".
    backend_ : str
        "local", "dask", "ray" or "spark".
    device_ : str
        "cpu" or "cuda".
    prior_correction_ : float
        The correction in the model's intercept.
    calibration_factor_ : float or None
        The factor in the model's margins. Below 1, training had left it too sure.
    rows_per_worker_ : list of int
        The training rows of each rank.
    memory_plan_ : MemoryPlan
        What the fit expected to need.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import XGBGPUClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = XGBGPUClassifier(n_estimators=10).fit(X, y)
    >>> model.predict(X.iloc[[0, 50, 100]]).tolist()
    [0, 1, 2]
    >>> model.predict_proba(X).shape
    (150, 3)
    """

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_depth: int | str | None = None,
        max_bin: int | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | str | None = None,
        colsample_bytree: float | str | None = None,
        colsample_bynode: float | str | None = None,
        reg_lambda: float | str | None = None,
        reg_alpha: float | None = None,
        gamma: float | None = None,
        tree_method: str | None = None,
        xgb_params: Mapping[str, Any] | None = None,
        strategy: str = "auto",
        class_weight: str | Mapping[Any, float] | None = None,
        prior_correction: float | str = 0.0,
        calibration: str | None = None,
        early_stopping: str | bool | StoppingPolicy = "auto",
        early_stopping_rounds: int | None = None,
        validation_fraction: float = 0.1,
        validation_by_time: str | int | None = None,
        validation_by_group: str | int | None = None,
        refit: bool = False,
        categorical_features: str | Sequence[str | int] = "auto",
        text_features: str | Sequence[str | int] = "auto",
        backend: str | Backend = "auto",
        device: str = "auto",
        n_workers: int | None = None,
        n_jobs: int | None = None,
        memory_limit: float | str | None = None,
        checkpoint_dir: str | os.PathLike | None = None,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
        checkpoint_storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.max_bin = max_bin
        self.min_child_weight = min_child_weight
        self.max_delta_step = max_delta_step
        self.subsample = subsample
        self.colsample_bytree = colsample_bytree
        self.colsample_bynode = colsample_bynode
        self.reg_lambda = reg_lambda
        self.reg_alpha = reg_alpha
        self.gamma = gamma
        self.tree_method = tree_method
        self.xgb_params = xgb_params
        self.strategy = strategy
        self.class_weight = class_weight
        self.prior_correction = prior_correction
        self.calibration = calibration
        self.early_stopping = early_stopping
        self.early_stopping_rounds = early_stopping_rounds
        self.validation_fraction = validation_fraction
        self.validation_by_time = validation_by_time
        self.validation_by_group = validation_by_group
        self.refit = refit
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.backend = backend
        self.device = device
        self.n_workers = n_workers
        self.n_jobs = n_jobs
        self.memory_limit = memory_limit
        self.checkpoint_dir = checkpoint_dir
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose
        self.checkpoint_storage_options = checkpoint_storage_options

    @with_callbacks
    @explaining_ulimits()
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
    ) -> Self:
        """Train. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : table
            The training rows: a frame, array, sparse matrix, Arrow data, path, URL, or what
            `open_source` returns.
        y : array of shape (n_rows,) or str
            The labels, or the name of their column in `X`.
        sample_weight : array of shape (n_rows,) or str, optional
            The rows' weights, or the name of their column in `X`.
        X_val : table, optional
            Validation rows. Without them, rows are held out of `X` if something needs scores.
        y_val : array of shape (n_val_rows,) or str, optional
            Their labels. If `y` is a name, this defaults to it.
        sample_weight_val : array of shape (n_val_rows,) or str, optional
            Their weights in the scores.
        eval_set : list of one pair, optional
            XGBoost's spelling, `[(X_val, y_val)]`.

        Returns
        -------
        XGBGPUClassifier
            This estimator, fitted.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from sklearn_xgbgpu import XGBGPUClassifier
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> rows = X.assign(species=y)
        >>> model = XGBGPUClassifier(n_estimators=10).fit(rows[::2], "species", X_val=rows[1::2])
        >>> model.class_report_["validation_rows"].tolist()
        [25, 25, 25]
        """
        settings = Settings(self.get_params(deep=False))
        if y is None:
            raise ArgumentError(
                "XGBGPUClassifier requires y to be passed, but the target y is None."
            )
        X_val, y_val = _validation_pair(y, X_val, y_val, sample_weight_val, eval_set)
        earlier = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        given = {"sample_weight": sample_weight, "sample_weight_val": sample_weight_val}
        callbacks = Callbacks(self, X, y, given | {"X_val": X_val, "y_val": y_val})
        self._adopt(
            fit(settings, (X, y, sample_weight), validation, earlier, callbacks, attributes)
        )
        callbacks.end_fit()
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the arguments. Credentials among them are hidden when printed or pickled.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include the arguments of arguments that are estimators.

        Returns
        -------
        dict
            The values by name.
        """
        return credentials.guarded(super().get_params(deep))

    def __setstate__(self, state: dict[str, Any]) -> None:
        XGBGPUClassifier.__init__(self)  # for arguments that are newer than the pickle
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def get_metadata_routing(self) -> Any:
        """Ask for validation data by default, where scikit-learn supports that.

        Returns
        -------
        MetadataRequest
            The metadata that each method asks for.
        """
        requests = BaseEstimator.get_metadata_routing(self)  # callbacks get only what `fit` takes
        if hasattr(requests.fit, "add_auto_request"):
            requests.fit.add_auto_request("X_val", "y_val", "sample_weight_val")
        return requests


def _validation_pair(y: Any, X_val: Any, y_val: Any, weight: Any, eval_set: Any) -> tuple[Any, Any]:
    if eval_set is not None:
        if X_val is not None or y_val is not None:
            raise ArgumentError("Pass eval_set or X_val and y_val, not both.")
        if len(eval_set) != 1 or len(eval_set[0]) != 2:
            raise ArgumentError("eval_set must hold exactly one pair: eval_set=[(X_val, y_val)].")
        [(X_val, y_val)] = eval_set
    if X_val is None and (y_val is not None or weight is not None):
        raise ArgumentError("y_val and sample_weight_val need X_val.")
    if X_val is not None and y_val is None:
        if not isinstance(y, str):
            raise ArgumentError("X_val needs y_val, unless y is a column name.")
        y_val = y
    return X_val, y_val


def load_model(
    path: str | os.PathLike, *, storage_options: Mapping[str, Any] | None = None
) -> XGBGPUClassifier:
    """Open a file from `save_model`. It runs no code from the file and needs no GPU or cluster.

    Parameters
    ----------
    path : path or URL
        The file.
    storage_options : dict, optional
        Passed to the fsspec file system.

    Returns
    -------
    XGBGPUClassifier
        Fitted, with the saved arguments. Those about machines have their defaults.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_xgbgpu import XGBGPUClassifier, load_model
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> XGBGPUClassifier(n_estimators=10).fit(X, y).save_model("iris.ubj")
    >>> load_model("iris.ubj").classes_.tolist()
    [0, 1, 2]
    """
    return XGBGPUClassifier().load_model(path, storage_options=storage_options)
