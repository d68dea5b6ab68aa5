"""All that a fit learns of its rows before the first tree. The candidates of a sweep share it."""

from collections.abc import Callable
from dataclasses import dataclass

from scipy import sparse

from sklearn_xgbgpu_connectors.views.view import View

from .._data.inputs import Roles
from .._linear.model import LinearModel
from .._linear.start import LinearStart
from .._planning import parameters
from .._planning.relevance import Relevance
from .dataset import Dataset
from .origin import Origin, Start
from .settings import FEWEST_ROWS_TO_HOLD_OUT, Settings


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """`usual` is the drift baseline. `relevance` is None if the origin has the parameters."""

    data: Dataset
    origin: Origin
    relevance: Relevance | None
    linear: LinearStart | None
    usual: list[dict[str, float]]
    memories: dict[int, sparse.csr_array]

    @property
    def linear_model(self) -> LinearModel | None:
        return self.linear.model if self.linear else None


def starting_point(
    settings: Settings,
    device: str,
    data: Dataset,
    origin: Origin,
    relevance: Relevance | None,
    linear: LinearModel | None,
) -> Start:
    """Choose the policy, the rounds and the parameters that the origin leaves open."""
    n_classes, params = len(data.schema.classes), origin.params
    policy = settings.policy(data.n_val_rows > 0, n_classes)
    if params is None:
        assert relevance is not None
        params = parameters.resolve(
            data.strategy,
            settings.given,
            n_rows=data.n_rows,
            relevance=relevance,
            n_classes=n_classes,
            device=device,
            mean_weight=data.weighing.mean,
            has_linear_start=linear is not None,
        )
    return Start(
        strategy=data.strategy,
        schema=data.schema,
        linear=linear,
        params=params,
        intercept=origin.intercept,
        state=origin.state,
        policy=policy,
        n_rounds=settings.n_rounds(policy),
    )


def shared_in_sweep(
    view: View, roles: Roles, settings: Settings, prepare: Callable[[], Prepared]
) -> Prepared:
    """Take what another fit prepared of these rows under the same settings, or prepare it."""
    key = (
        *(view.token, roles),
        *(settings.categorical_features, settings.text_features, repr(settings.class_weight)),
        *(settings.strategy, bool(parameters.beyond_shared(settings.given)), settings.memory_limit),
        *(
            settings.split_by,
            settings.validation_fraction,
            settings.seed,
            settings.stopping == "auto",
        ),
        *(settings.holds_out(0), settings.holds_out(FEWEST_ROWS_TO_HOLD_OUT)),
    )
    prepared: Prepared = (view.cache.take(key) or [prepare()])[0]
    linear_bytes = prepared.linear.n_bytes if prepared.linear else 0
    view.cache.put(key, prepared, prepared.data.training.bytes_per_worker + linear_bytes)
    return prepared
