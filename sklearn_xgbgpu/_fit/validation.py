"""The column that `validation_by_time` or `validation_by_group` names, and its part in the fit."""

from dataclasses import replace

from sklearn_xgbgpu_connectors.errors import ArgumentError

from .._backends.base import Session
from .._data.inputs import Input, Roles
from .._data.splitting import BY_GROUP, Key
from .columns import listed_columns
from .settings import Settings


def check_no_validation_rows(settings: Settings) -> None:
    """For a fit that is given `X_val`."""
    if name := settings.split_by[0] if settings.split_by else settings.refit and "refit":
        raise ArgumentError(
            f"`{name}` needs the fit to hold rows out itself, so it excludes `X_val` and `y_val`. "
            "Pass all rows together, or do without one of the two."
        )


def split_key(settings: Settings, training: Input) -> Key | None:
    if settings.split_by is None:
        return None
    (by, name), source, roles = settings.split_by, training.source, training.roles
    if not source.is_named:
        [name] = listed_columns([name], by, training)
    elif not isinstance(name, str):
        raise ArgumentError(f"`{by}` must be the name of a column, not {name!r}.")
    elif name in (roles.label, roles.weight):
        raise ArgumentError(
            f"`{by}` has column {name!r}, which is the label or the weights. Name another."
        )
    else:
        source.require([name])
    own = Roles(roles.features if roles.matrix_width else (name,), roles.matrix_width)
    return Key(by, name, own, settings.seed)


def without_groups(training: Input, key: Key | None) -> Input:
    """What is learned of one group says nothing of the next. Unnamed columns keep their places."""
    if key is None or key.by != BY_GROUP or not training.source.is_named:
        return training
    if not (features := [name for name in training.roles.features if name != key.name]):
        raise ArgumentError(
            f"`{key.by}` has column {key.name!r}, which leaves no feature. Add a copy of it as one."
        )
    return training.with_features(features)


def staged_with_key(session: Session, training: Input, key: Key | None) -> Input:
    features = dict.fromkeys([*training.roles.features, *(key.roles.features if key else ())])
    return replace(training.with_features(list(features)).staged(session), roles=training.roles)
