"""A source's rows, read once and kept on the workers, and the one way to compute over them."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import iadd
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Handle, Job, Session, Workspace
from .._planning import placement
from .._planning.buffers import SPOOL_BUDGET
from .._utils.threads import ordered_map
from . import values
from .block import Block, uniform
from .inputs import Input, Roles
from .store import BlockStore

_Value = TypeVar("_Value")
_Merge = Callable[[_Value, _Value], _Value]
# Of a block that is joined from several batches.
_MOST_ROWS, _MOST_BYTES = 80_000, 2**24


@dataclass(frozen=True)
class Part:
    """Where a block lies.

    Attributes
    ----------
    batch, at, weights : the slots of those on the worker's shelf, as far as the block has them
    first : its first row's position in the table
    skipped : how many of the rows in those slots come before its own
    """

    worker: int
    partition: int
    where: str
    batch: int
    n_rows: int
    n_bytes: int
    at: int | None = None
    weights: int | None = None
    first: int = 0
    skipped: int = 0
    note: Any = None


class Shelf(BlockStore):
    """One worker's arrays, to which any of its threads may add."""

    def __init__(self) -> None:
        super().__init__(SPOOL_BUDGET)
        self._lock = threading.Lock()

    def put(self, rows: pa.RecordBatch | np.ndarray) -> int:
        if isinstance(rows, pa.RecordBatch):
            size = _write(rows, pa.MockOutputStream()).size()  # a growing buffer is far slower
            batch, rows = rows, np.empty(size, np.uint8)
            _write(batch, pa.FixedSizeBufferWriter(pa.py_buffer(rows)))
        with self._lock:
            self.append(rows)
            return len(self) - 1

    def selected(self, part: Part, block: Block) -> Part:
        """Keep which rows of the part's batch this block has, and their new weights."""
        at = None if block.at is None else self.put(block.at.astype(np.uint32))
        weights = None if block.new_weights is None else self.put(block.weights.astype(np.float32))
        return replace(part, n_rows=len(block), at=at, weights=weights, skipped=0, note=None)


@dataclass(frozen=True, eq=False)
class Share:
    """The parts of a spool that one worker has."""

    shelf: Shelf | Handle[Shelf]
    parts: Sequence[Part]
    roles: Roles
    classes: pa.Array
    threads: int

    def opened(self, workspace: Workspace) -> Shelf:
        return self.shelf if isinstance(self.shelf, Shelf) else workspace.get(self.shelf)

    def blocks(self, workspace: Workspace) -> Iterator[Block]:
        shelf = self.opened(workspace)
        for part in self.parts:
            workspace.raise_if_cancelled()
            own = slice(part.skipped, part.skipped + part.n_rows)
            stored = pa.ipc.open_stream(pa.py_buffer(shelf[part.batch])).read_next_batch()
            yield Block(
                stored=stored[own] if part.at is None else stored,
                roles=self.roles,
                where=part.where,
                ids=np.arange(part.first, part.first + part.n_rows),
                classes=self.classes,
                at=None if part.at is None else shelf[part.at][own],
                new_weights=None if part.weights is None else shelf[part.weights][own],
                note=part.note,
            )

    def map(self, workspace: Workspace, of_block: Callable[[Block], _Value]) -> Iterator[_Value]:
        return ordered_map(of_block, self.blocks(workspace), self.threads)


@dataclass(frozen=True, eq=False)
class Spool:
    """A table in blocks, in the order of its source. The driver knows only where they lie.

    The functions that its methods take run on the workers, one block to a thread.
    """

    roles: Roles
    parts: Sequence[Part]
    shelves: dict[int, Shelf | Handle[Shelf]]
    classes: pa.Array = None

    def __len__(self) -> int:
        return sum(part.n_rows for part in self.parts)

    @property
    def bytes_per_worker(self) -> int:
        workers, sizes = [p.worker for p in self.parts], [p.n_bytes for p in self.parts]
        return int(np.bincount(workers, sizes).max())

    def with_parts(self, parts: Iterable[Part]) -> "Spool":
        """Make a table of these parts, less the empty ones."""
        numbered, first = [], 0
        for part in filter(lambda part: part.n_rows, parts):
            numbered.append(replace(part, first=first))
            first += part.n_rows
        return replace(self, parts=numbered)

    def noting(self, notes: Iterable[Any]) -> "Spool":
        """Give each block a `note`, which travels only to its own worker."""
        pairs = zip(self.parts, notes, strict=True)
        return replace(self, parts=[replace(part, note=note) for part, note in pairs])

    def run(self, session: Session, of_share: Callable[[Workspace, Share], _Value]) -> list[_Value]:
        """Call a function on each worker that has rows, in their order."""
        runs = groupby(self.parts, lambda part: part.worker)
        return session.run([self._job(session, of_share, *run) for run in runs])

    def reduce(
        self, session: Session, of_block: Callable[[Block], _Value], merge: _Merge[_Value]
    ) -> _Value:
        """Merge the blocks' values in order. `merge` may change its first argument."""
        found = self.run(session, lambda space, share: _merged(merge, share.map(space, of_block)))
        return functools.reduce(merge, chain(*found))

    def gather(
        self, session: Session, of_block: Callable[[Block], Any], rates: Any = 1.0
    ) -> list[Any]:
        """Join each of the arrays that `of_block` gives for the rows that are drawn.

        `rates` is the share to draw, of all rows or by class. The list is empty if none is.
        """

        def of_drawn(block: Block) -> list[Any]:
            if np.min(rates) < 1:
                own = rates[block.codes] if np.ndim(rates) else rates
                block = block.take(uniform(block.ids) < own)
            return [of_block(block)] if len(block) else []

        return [_joined(each) for each in zip(*self.reduce(session, of_drawn, iadd), strict=True)]

    def select(self, session: Session, cut: Callable[[Block], Sequence[Block]]) -> list["Spool"]:
        """Make a table for each of the blocks that `cut` takes from one. No cell is copied."""

        def of_share(workspace: Workspace, share: Share) -> list[list[Part]]:
            shelf = share.opened(workspace)
            pairs = zip(share.parts, share.map(workspace, cut), strict=True)
            return [[shelf.selected(part, each) for each in blocks] for part, blocks in pairs]

        by_block = chain(*self.run(session, of_share))
        return [self.with_parts(parts) for parts in zip(*by_block, strict=True)]

    def dealt(self, session: Session, workers: Sequence[int]) -> list[Share]:
        """Give each of these workers an equal run of the rows. Those that it lacks are sent."""
        runs = placement.split_evenly([part.n_rows for part in self.parts], len(workers))
        shares = []
        for worker, run in zip(workers, runs, strict=True):
            parts = []
            for index, start, stop in run:
                part = self.parts[index]
                part = replace(part, n_rows=stop - start, first=part.first + start, skipped=start)
                parts.append(part if part.worker == worker else self._sent(session, part, worker))
            shares.append(self._share(session, worker, parts))
        return shares

    def _sent(self, session: Session, part: Part, worker: int) -> Part:
        def pack(workspace: Workspace, share: Share) -> Block:
            return next(share.blocks(workspace)).copied()

        def unpack(workspace: Workspace, share: Share) -> Part:
            shelf = share.opened(workspace)
            return shelf.selected(replace(part, worker=worker, batch=shelf.put(rows.stored)), rows)

        [rows] = session.run([self._job(session, pack, part.worker, [part])])
        sent: Part = session.run([self._job(session, unpack, worker, [])])[0]
        return sent

    def _share(self, session: Session, worker: int, parts: Iterable[Part]) -> Share:
        threads = session.workers[worker].threads
        return Share(self.shelves[worker], list(parts), self.roles, self.classes, threads)

    def _job(self, session: Session, of_share: Any, worker: int, parts: Iterable[Part]) -> Job:
        share = self._share(session, worker, parts)
        return Job(worker, lambda workspace, _: of_share(workspace, share))


def read_once(
    session: Session,
    staged: Input,
    columns: Sequence[str],
    inspect: Callable[[Block], tuple[pa.RecordBatch, _Value]],
    merge: _Merge[_Value],
    outlasts_session: bool,
) -> tuple[Spool, _Value | None]:
    """Read each partition into its worker's spool. This is the only pass over the source.

    `inspect` gives the batch to keep and a value, as for `Spool.reduce`. A spool that
    `outlasts_session` comes back with its shelves, so the session must be local.
    """
    partitions, roles = staged.source.partitions, staged.roles

    def join(first: tuple[list[Part], _Value], second: tuple[list[Part], _Value]) -> Any:
        (parts, value), (later_parts, later_value) = first, second
        return parts + later_parts, merge(value, later_value)

    def read(
        workspace: Workspace, own: Sequence[Partition], worker: int, first: int, threads: int
    ) -> tuple[Any, list[Any]]:
        shelf, spare = Shelf(), threads if len(own) < threads else 1

        def kept(index: int, portion: Iterable[pa.RecordBatch]) -> Iterator[Any]:
            for batch in portion:
                workspace.raise_if_cancelled()
                where, rows = own[index].name, np.arange(len(batch))
                batch, value = inspect(Block(_compacted(batch.select(columns)), roles, where, rows))
                slot = shelf.put(batch)
                yield [Part(worker, first + index, where, slot, len(batch), batch.nbytes)], value

        portions: Iterable[Any] = enumerate(_enlarged(p.batches(columns, spare)) for p in own)
        if spare > 1:  # they are decoded here, and their batches are dealt out
            portions = ((index, [batch]) for index, batches in portions for batch in batches)
        found = ordered_map(lambda portion: _merged(join, kept(*portion)), portions, threads)
        whole = _merged(join, chain.from_iterable(found))
        return shelf if outlasts_session else workspace.hold(shelf), whole

    row_counts = [partition.n_rows for partition in partitions]
    runs = placement.assign_runs(row_counts, session.holders(partitions), len(session.workers))
    jobs = [
        Job(worker, read, partitions[run], (worker, run.start, session.workers[worker].threads))
        for worker, run in runs.items()
    ]
    shelves, found = zip(*session.run(jobs), strict=True)
    [(parts, value)] = _merged(join, chain(*found)) or [([], None)]
    return Spool(roles, [], dict(zip(runs, shelves, strict=True))).with_parts(parts), value


def _merged(merge: _Merge[_Value], found: Iterable[_Value]) -> list[_Value]:
    """Merge values into a list of one, or of none.

    They merge in pairs, as in a binary tree, so that a growing total is not copied for each.
    """
    pending: list[_Value] = []
    for count, value in enumerate(found, 1):
        while count % 2 == 0:
            value, count = merge(pending.pop(), value), count // 2
        pending.append(value)
    return [functools.reduce(merge, pending)] if pending else []


def _enlarged(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join small batches, since every pass makes some calls for each block and column."""

    def joined() -> list[pa.RecordBatch]:
        with suppress(pa.ArrowException):  # types that differ, or codes too short for both
            return [pa.concat_batches(group)] if len(group) > 1 else group
        return group

    group, share = list[pa.RecordBatch](), 0.0
    for batch in batches:
        own_share = max(len(batch) / _MOST_ROWS, batch.nbytes / _MOST_BYTES)
        if share + own_share > 1:
            yield from joined()
            group, share = [], 0.0
        group.append(batch)
        share += own_share
    yield from joined()


def _compacted(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Turn strings into short dictionary codes, so that later passes look at each value once."""
    arrays = []
    for array in batch.columns:
        is_text = array.type in (pa.string(), pa.large_string())
        if is_text or len(getattr(array, "dictionary", ())) > len(array):
            array = values.decoded(array).dictionary_encode()
        if values.type_family(array.type) == values.TEXT and pa.types.is_dictionary(array.type):
            codes = pa.from_numpy_dtype(np.min_scalar_type(-len(array.dictionary) - 1))
            array = array.cast(pa.dictionary(codes, pa.large_string()))
        arrays.append(array)
    return pa.record_batch(arrays, names=batch.schema.names)


def _write(batch: pa.RecordBatch, sink: pa.NativeFile) -> pa.NativeFile:
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink


def _joined(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return pa.concat_arrays(pieces) if isinstance(pieces[0], pa.Array) else list(pieces)
