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
    """Scores, calibration and usual shares stay the first fit's: the second saw every row."""
    first, second = validated.record, refitted.record
    places = codes_of(second.report_labels, first.report_labels)
    report = [
        first.class_report[place] | {"training_rows": own["training_rows"]}
        for own, place in zip(second.class_report, places, strict=True)
    ]
    usual = [
        before | {end: own[end] for end in ("smallest", "largest")}
        for before, own in zip(first.usual, second.usual, strict=True)
    ]
    record = replace(
        second, best_score=first.best_score, history=first.history, class_report=report, usual=usual
    )
    model = Model.new(refitted.booster, refitted.schema, record, refitted.linear)
    return model.calibrated(first.calibration_factor)
