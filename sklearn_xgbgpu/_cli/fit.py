"""`xgbgpu fit`."""

import operator
import time
from collections.abc import Sequence
from functools import reduce
from typing import Any

import click

from sklearn_xgbgpu_connectors.errors import ArgumentError
from sklearn_xgbgpu_connectors.urls import shown

from .._data.kinds.column import Groups
from .._estimator import XGBGPUClassifier
from .._fit.settings import Settings
from .._model.record import records_to_json
from .._plot.report import caveats
from .._stopping.metrics import METRICS
from .._stopping.policies import Patience, StoppingPolicy, TimeBudget, default_patience
from .files import Files, cluster_at, were_given
from .flags import in_flags
from .shell import Outcome


def run(
    data: Sequence[str],
    label: str,
    output: str,
    compact: bool,
    weight: str | None,
    X_val: list[str] | None,
    warm_start: str | None,
    **given: Any,
) -> Outcome:
    began, files = time.perf_counter(), Files.taken_from(given)
    estimator = XGBGPUClassifier()
    if warm_start is not None:
        estimator.load_model(warm_start, storage_options=files.storage_options)
    if X_val or given["validation_by_time"] or given["validation_by_group"]:
        estimator.set_params(validation_by_time=None, validation_by_group=None)
    try:
        arguments = _arguments(**given, checkpoint_storage_options=files.storage_options)
        estimator.set_params(**arguments, warm_start=warm_start is not None)
        Settings(estimator.get_params(deep=False))
    except ValueError as error:
        raise click.UsageError(in_flags(str(error))) from error
    if estimator.validation_by_time in files.drop:
        raise click.UsageError("The column of --validation-by-time is a feature. Do not --drop it.")
    if compact and output.endswith(".json"):
        raise click.UsageError("A --compact file is not JSON. Choose another --output.")
    files.check_output(output, [*data, *(X_val or [])])
    kept = label, weight, estimator.validation_by_time, estimator.validation_by_group
    training = files.labelled(files.narrowed(files.open(data), *kept), label)
    validation = files.labelled(files.open_validation(X_val), label) if X_val else None
    val_weight = weight if validation and weight in validation.columns else None
    estimator.fit(training, label, weight, X_val=validation, sample_weight_val=val_weight)
    estimator.save_model(output, compact=compact, storage_options=files.storage_options)
    return _outcome(estimator, output, time.perf_counter() - began)


def _arguments(
    quiet: bool, address: str | None, metric: str | None, seconds: float | None, **arguments: Any
) -> dict[str, Any]:
    """Turn the flags that were given into the estimator's arguments."""
    if arguments.pop("no_text"):
        if arguments["text_features"]:
            raise ArgumentError("--no-text excludes --text.")
        arguments["text_features"] = []
    if address:
        arguments["backend"] = cluster_at(address, arguments["backend"])
    stops, rounds = arguments["early_stopping"], arguments.pop("early_stopping_rounds")
    patience = were_given({"rounds": rounds, "metric": metric})
    if stops is False and patience:
        raise ArgumentError("--no-early-stopping excludes --early-stopping-rounds and --metric.")
    policies: list[StoppingPolicy] = []
    asks_to_stop = patience or seconds is not None or arguments["validation_fraction"] is not None
    if stops or (stops is None and asks_to_stop):
        policies.append(Patience(**patience) if rounds else default_patience(**patience))
    if seconds is not None:
        policies.append(TimeBudget(seconds))
    arguments = were_given(arguments) | {"verbose": not quiet}
    if policies:
        arguments["early_stopping"] = reduce(operator.or_, policies)
    # These flags also replace the patience that a warm start's model was saved with.
    return arguments | ({"early_stopping_rounds": None} if "early_stopping" in arguments else {})


def _outcome(estimator: XGBGPUClassifier, output: str, seconds: float) -> Outcome:
    best = estimator.history_.iloc[estimator.best_iteration_]
    scores = {name: float(best[name]) for name in METRICS if name in best}
    columns = estimator._model.schema.columns
    features = [column.name for column in columns if not isinstance(column, Groups)]
    facts = {
        "n_rows": sum(estimator.rows_per_worker_),
        "n_classes": len(estimator.classes_),
        "features": features,
        "text_features": estimator.text_features_,
        "n_rounds": estimator.best_iteration_ + 1,
        "strategy": estimator.strategy_,
        "backend": estimator.backend_,
        "device": estimator.device_,
        "prior_correction": estimator.prior_correction_,
        "calibration_factor": estimator.calibration_factor_,
        "validation": records_to_json([scores])[0] or None,
        "caveats": caveats(estimator),
        "seconds": round(seconds, 3),
    }
    lines = [
        f"Saved {shown(output)}: {facts['n_rounds']:,} rounds of {estimator.strategy_}, "
        f"{len(features):,} column(s), {facts['n_classes']:,} classes, {seconds:.1f} s."
    ]
    if scores:
        lines.append(
            "Validation: macro recall {macro_recall:.4f} (head {head_recall:.4f}, tail "
            "{tail_recall:.4f}), accuracy {accuracy:.4f}".format(**scores)
            + f", with a prior correction of {estimator.prior_correction_:g}."
        )
    else:
        lines.append(
            "No rows were held out, so there is no score. --early-stopping holds some out."
        )
    return Outcome(facts, lines + caveats(estimator))
