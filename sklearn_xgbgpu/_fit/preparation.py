"""All that a fit learns of its rows before the first tree. The candidates of a sweep share it."""

from collections.abc import Callable

from sklearn_xgbgpu_connectors.views.view import View

from .._backends.base import Session
from .._data.inputs import Roles
from .._linear.model import LinearModel
from .._planning import parameters
from .dataset import Dataset, screen
from .identifiers import memories
from .linear_start import linear_start
from .origin import Origin, Start
from .plan import linear_budget
from .review import drift_baseline
from .settings import FEWEST_ROWS_TO_HOLD_OUT, Settings


class Prepared:
    """A dataset with its screening, its linear start, its drift baseline and what its IDs tell."""

    def __init__(self, session: Session, settings: Settings, data: Dataset, origin: Origin) -> None:
        self.data, self.origin = data, origin
        # 3. A sample shows which features matter, for the defaults to follow.
        self._relevance = None if origin.params else screen(session, data)

        # 4. A linear model of text, vectors and categories is fitted, for the trees to go on from.
        def budget() -> int:
            start = self.start(settings, session.device)
            return linear_budget(session.workers, data, start, settings.memory_limit)

        self.linear_model: LinearModel | None = None
        self.linear = linear_start(session, settings, data, origin, budget)
        self.linear_model = self.linear.model if self.linear else None
        self.usual = drift_baseline(session, data, self.linear_model, origin)
        self.memories = memories(session, data)

    def start(self, settings: Settings, device: str) -> Start:
        """Choose the policy, the rounds and the parameters that the origin leaves open."""
        data, params = self.data, self.origin.params
        policy = settings.policy(data.n_val_rows > 0, len(data.schema.classes))
        if params is None:
            assert self._relevance is not None
            params = parameters.resolve(
                data.strategy,
                settings.given,
                n_rows=data.n_rows,
                relevance=self._relevance,
                n_classes=len(data.schema.classes),
                device=device,
                mean_weight=data.weighing.mean,
                has_linear_start=self.linear_model is not None,
            )
        return Start(
            strategy=data.strategy,
            schema=data.schema,
            linear=self.linear_model,
            params=params,
            intercept=self.origin.intercept,
            state=self.origin.state,
            has_seen_rows=self.origin.has_seen_rows,
            policy=policy,
            n_rounds=settings.n_rounds(policy),
        )


def shared_in_sweep(
    view: View, roles: Roles, settings: Settings, prepare: Callable[[], Prepared]
) -> Prepared:
    """Take what another fit prepared of these rows under the same settings, or prepare it."""
    columns = roles, settings.categorical_features, settings.text_features
    strategy = settings.strategy, bool(parameters.beyond_shared(settings.given))
    split = settings.split_by, settings.validation_fraction, settings.stopping == "auto"
    holds_out = settings.holds_out(0), settings.holds_out(FEWEST_ROWS_TO_HOLD_OUT)
    others = repr(settings.class_weight), settings.memory_limit, settings.seed
    key = view.token, columns, strategy, split, holds_out, others
    prepared: Prepared = (view.cache.take(key) or [prepare()])[0]
    linear_bytes = prepared.linear.n_bytes if prepared.linear else 0
    view.cache.put(key, prepared, prepared.data.training.bytes_per_worker + linear_bytes)
    return prepared
