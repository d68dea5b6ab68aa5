"""Looking into a fit or a model: scikit-learn's callbacks, Optuna, and explanations."""

import inspect

import numpy as np
import optuna
import pandas as pd
import pytest
import sklearn
from helpers import StopsAt, classifier, make_frame
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.callback import ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV

from sklearn_xgbgpu import OptunaPruning, Patience

X, X_VAL = make_frame(600), make_frame(300, seed=1)
Y, Y_VAL = X.pop("label"), X_VAL.pop("label")
MONITORS_VALIDATION = "scoring_val" in inspect.signature(ScoringMonitor).parameters


def test_a_callback_sees_each_rounds_model_and_can_stop_the_fit(strategy):
    callback = StopsAt(4, X_VAL, Y_VAL)
    model = classifier(strategy=strategy, n_estimators=50, prior_correction="auto")
    model.set_callbacks(callback).fit(X, Y, X_val=X_VAL, y_val=Y_VAL)
    assert callback.scores[:-1] == pytest.approx(model.history_["macro_recall"].tolist())
    assert callback.scores[-1] == pytest.approx(max(callback.scores)) == model.best_score_
    assert (len(model.history_), callback.events) == (4, ["setup", "teardown"])


def test_the_progress_bar_in_a_search(capsys):
    search = GridSearchCV(classifier(n_estimators=2), {"max_depth": [2]}, cv=2)
    search.set_callbacks(ProgressBar(max_propagation_depth=1)).fit(X, Y)
    assert "XGBGPUClassifier" in capsys.readouterr().out


def test_the_scoring_monitor():
    names = ["scoring_train", "scoring_val"] if MONITORS_VALIDATION else ["scoring"]
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(**dict.fromkeys(names, "accuracy"))
        model = classifier(n_estimators=3).set_callbacks(monitor)
        model.fit(X, Y, X_val=X_VAL, y_val=Y_VAL)
    log = monitor.get_logs()
    scores = pd.DataFrame(log.val_scores if MONITORS_VALIDATION else log.data)
    of_rounds = scores.loc[scores["task_name"] == "round", "accuracy"].tolist()
    assert len(of_rounds) == 3
    rows = (X_VAL, Y_VAL) if MONITORS_VALIDATION else (X, Y)
    assert of_rounds[model.best_iteration_] == model.score(*rows)


def test_optuna_prunes_a_poor_trial():
    def objective(trial):
        policy = Patience(metric="accuracy") | OptunaPruning(trial)
        model = classifier(early_stopping=policy, learning_rate=(0.3, 1e-6)[trial.number])
        return clone(model).fit(X, Y, X_val=X_VAL, y_val=Y_VAL).best_score_

    pruner = optuna.pruners.MedianPruner(n_startup_trials=1, n_warmup_steps=2)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    study.optimize(objective, n_trials=2)
    good, poor = study.trials
    assert max(good.intermediate_values.values()) == good.value
    assert (poor.state.name, list(poor.intermediate_values)) == ("PRUNED", [0, 1, 2])


def test_contributions_add_up_under_the_users_names(strategy):
    model = classifier(strategy=strategy, prior_correction=1).fit(X.assign(constant=1), Y)
    rows = X_VAL[:20].assign(constant=1).set_axis(list("abcdefghijklmnopqrst"))
    every = model.predict_contributions(rows, model.classes_[::-1])
    assert list(every) == [*rows, "(intercept)"]
    assert not every["constant"].any()
    margins = every.sum(axis=1).unstack()[model.classes_]
    np.testing.assert_allclose(
        log_softmax(margins, axis=1), np.log(model.predict_proba(rows)), atol=1e-4
    )
    own = model.predict_contributions(rows)
    assert list(own.index) == list(zip(rows.index, model.predict(rows), strict=True))
    pd.testing.assert_frame_equal(own, every.loc[own.index])
    with pytest.raises(ValueError, match="'class 99', which is not in classes_"):
        model.predict_contributions(rows, ["class 99"])
