"""CuPy's memory pool as a ledger, and its rule that devices and allocators belong to threads."""

import threading
import weakref
from contextlib import contextmanager
from dataclasses import dataclass

_UNIT = 512


@dataclass(eq=False)
class _Chunk:
    size: int
    # All the chunks that one allocation from the card has been split into, in order.
    block: list["_Chunk"]


class Pool:
    """It takes the smallest free chunk that fits and always splits it. A split block stays."""

    def __init__(self):
        self._lock, self._free, self._released, self._arrays = threading.Lock(), [], [], set()
        self._total = self.peak = 0

    def malloc(self, array):
        """Count a NumPy array's memory for as long as it lives."""
        if id(array) in self._arrays or not array.nbytes:
            return
        size = -(-array.nbytes // _UNIT) * _UNIT
        with self._lock:
            self._merge_released()
            fitting = (chunk for chunk in self._free if chunk.size >= size)
            if chunk := min(fitting, key=lambda chunk: chunk.size, default=None):
                self._free.remove(chunk)
            else:
                chunk = _Chunk(size, [])
                chunk.block.append(chunk)
                self._total += size
                self.peak = max(self.peak, self._total)
            if chunk.size > size:
                rest, chunk.size = _Chunk(chunk.size - size, chunk.block), size
                chunk.block.insert(chunk.block.index(chunk) + 1, rest)
                self._free.append(rest)
        self._arrays.add(id(array))
        weakref.finalize(array, self._release, id(array), chunk)

    def _release(self, identity, chunk):
        """The garbage collector may call this at any time, so it takes no lock."""
        self._arrays.remove(identity)
        self._released.append(chunk)

    def _merge_released(self):
        while self._released:
            chunk = self._released.pop()
            at = chunk.block.index(chunk)
            for neighbour in chunk.block[max(0, at - 1) : at + 2]:
                if neighbour in self._free:
                    chunk.size += neighbour.size
                    chunk.block.remove(neighbour)
                    self._free.remove(neighbour)
            self._free.append(chunk)

    def free_all_blocks(self):
        with self._lock:
            self._merge_released()
            self._total -= sum(chunk.size for chunk in self._free if len(chunk.block) == 1)
            self._free = [chunk for chunk in self._free if len(chunk.block) > 1]

    def total_bytes(self):
        return self._total


class PerThread:
    """A setting that holds within a `with` block, for the thread that entered it."""

    def __init__(self, name):
        self._name, self._threads = name, []

    @contextmanager
    def __call__(self, _):
        self._threads.append(threading.get_ident())
        try:
            yield
        finally:
            self._threads.remove(threading.get_ident())

    def check(self):
        """On a card, a helper thread would quietly get the process's default in its place."""
        if self._threads and threading.get_ident() not in self._threads:
            raise RuntimeError(f"The {self._name} was chosen by another thread.")


pool, device, allocator = Pool(), PerThread("device"), PerThread("allocator")
