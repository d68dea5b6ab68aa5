"""Work that the candidates of a sweep share, when they train on the same view."""

import pickle
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

from sklearn_xgbgpu_connectors.source import Source
from sklearn_xgbgpu_connectors.views.cache import Cache
from sklearn_xgbgpu_connectors.views.view import View

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Reuse:
    """`key` holds all that a value depends on. Without a cache, everything is made anew."""

    cache: Cache | None = None
    key: tuple[Hashable, ...] = ()

    @classmethod
    def of(cls, source: Source) -> "Reuse":
        return cls(source.cache, (source.token,)) if isinstance(source, View) else cls()

    def given(self, *more: Hashable) -> "Reuse":
        return Reuse(self.cache, (*self.key, *more))

    def remembered(self, make: Callable[[], _Value]) -> _Value:
        """For small values that nobody changes."""
        with ExitStack() as stack:
            return self.borrowed(make, lambda value: len(pickle.dumps(value)), stack)

    def borrowed(
        self, make: Callable[[], _Value], size_of: Callable[[Any], int], until: ExitStack
    ) -> _Value:
        """The value is this caller's alone until the stack closes."""
        if self.cache is None:
            return make()
        entry: tuple[_Value, int] = self.cache.take(self.key) or (new := make(), size_of(new))
        until.callback(self.cache.put, self.key, *entry)
        return entry[0]
