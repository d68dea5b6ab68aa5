"""What the fits of one sweep keep for each other. It lasts as long as the sweep's `X`."""

import threading
from collections.abc import Hashable
from typing import Any

MOST_BYTES = 256 * 2**20


class Cache:
    """A value is taken out while in use, so two threads never share one."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Any, int]] = {}
        self._lock = threading.Lock()

    def take(self, key: Hashable) -> tuple[Any, int] | None:
        """Remove and return a value and its size."""
        with self._lock:
            return self._entries.pop(key, None)

    def put(self, key: Hashable, value: Any, n_bytes: int) -> None:
        """Keep a value if it fits. Folds come in a cycle, so dropping the oldest never pays."""
        with self._lock:
            if n_bytes + sum(size for _, size in self._entries.values()) <= MOST_BYTES:
                self._entries[key] = value, n_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        """Start empty in another process."""
        return Cache, ()
