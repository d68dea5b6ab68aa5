"""`refit`: a second fit on all rows, with what the first one chose on those that it held out."""

from dataclasses import replace

from .._data.classes import codes_of
from .._model.model import Model
from .settings import Settings


def refit_settings(settings: Settings, validated: Model) -> Settings:
    return replace(
        settings,
        n_estimators=validated.booster.num_boosted_rounds(),
        strategy=validated.record.strategy,
        prior_correction=validated.record.prior_correction,
        calibration=None,
        stopping=None,
        validation_fraction=0.0,
    )


def with_scores(refitted: Model, validated: Model) -> Model:
    """With all that the first fit measured, since the second has no rows that it never saw."""
    first, second = validated.record, refitted.record
    places = codes_of(second.report_labels, first.report_labels)
    report = [
        first.class_report[place] | {"training_rows": own["training_rows"]}
        for own, place in zip(second.class_report, places, strict=True)
    ]
    usual = [
        own | {share: held_out[share] for share in ("unseen", "missing")}
        for own, held_out in zip(second.usual, first.usual, strict=True)
    ]
    record = replace(
        second, best_score=first.best_score, history=first.history, class_report=report, usual=usual
    )
    model = Model.new(refitted.booster, refitted.schema, record, refitted.linear)
    return model.calibrated(first.calibration_factor)
