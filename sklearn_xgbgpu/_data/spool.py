"""A source's rows, read once and kept on the workers, and the one way to compute over them."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sklearn_xgbgpu_connectors.source import Partition

from .._backends.base import Handle, Job, Session, Workspace
from .._planning import placement
from .._planning.buffers import SPOOL_BUDGET
from .._utils.threads import ordered_map
from . import values
from .block import FACTOR, Block, uniform
from .inputs import Input, Roles
from .store import BlockStore

_Value = TypeVar("_Value")


class Shelf:
    """One worker's record batches. The file has no name, so a killed process leaves nothing."""

    def __init__(self) -> None:
        self._store, self._lock = BlockStore(SPOOL_BUDGET), threading.Lock()

    def put(self, batch: pa.RecordBatch) -> int:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        with self._lock:
            self._store.append(np.frombuffer(sink.getvalue(), np.uint8))
            return len(self._store) - 1

    def __getitem__(self, slot: int) -> pa.RecordBatch:
        return pa.ipc.open_stream(pa.py_buffer(self._store[slot])).read_next_batch()


@dataclass(frozen=True)
class Part:
    """Where a block lies.

    Attributes
    ----------
    slot : of its batch on the worker's shelf
    selection : the slot of its rows' positions in that batch and their factors, if it has any
    first : its first row's position in the table
    skipped : how many of the selected rows come before its own
    """

    worker: int
    partition: int
    where: str
    slot: int
    n_rows: int
    n_bytes: int
    selection: int | None = None
    first: int = 0
    skipped: int = 0


@dataclass(frozen=True, eq=False)
class Share:
    """The parts of a spool that one worker has."""

    shelf: Shelf | Handle[Shelf]
    parts: Sequence[Part]
    roles: Roles
    classes: pa.Array

    def opened(self, workspace: Workspace) -> Shelf:
        return self.shelf if isinstance(self.shelf, Shelf) else workspace.get(self.shelf)

    def blocks(self, workspace: Workspace) -> Iterator[Block]:
        shelf = self.opened(workspace)
        for part in self.parts:
            workspace.raise_if_cancelled()
            stored, at, factors = shelf[part.slot], None, None
            own = slice(part.skipped, part.skipped + part.n_rows)
            if part.selection is None:
                stored = stored[own]
            else:
                at = np.asarray((selection := shelf[part.selection][own])["at"])
                factors = np.asarray(selection[FACTOR]) if selection.num_columns > 1 else None
            ids = np.arange(part.first, part.first + part.n_rows)
            yield Block(stored, self.roles, part.where, ids, self.classes, at, factors)


@dataclass(frozen=True, eq=False)
class Spool:
    """A table in blocks, in the order of its source. The driver knows only where they lie.

    The functions that its methods take run on the workers, one block to a thread.
    """

    roles: Roles
    parts: Sequence[Part]
    shelves: Sequence[Shelf | Handle[Shelf]]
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

    def share(self, worker: int, parts: Iterable[Part]) -> Share:
        return Share(self.shelves[worker], list(parts), self.roles, self.classes)

    def run(
        self, session: Session, of_share: Callable[..., _Value], notes: Sequence[Any] | None = None
    ) -> list[_Value]:
        """Call `of_share(workspace, share, threads, its parts' notes)` on each worker, in order."""
        jobs, start = [], 0
        for worker, parts in groupby(self.parts, lambda part: part.worker):
            share = self.share(worker, parts)
            own = slice(start, start := start + len(share.parts))
            given = of_share, share, session.workers[worker].threads, notes and notes[own]
            jobs.append(Job(worker, _call, arguments=given))
        return session.run(jobs)

    def reduce(
        self,
        session: Session,
        of_block: Callable[[Block], _Value],
        merge: Callable[[_Value, _Value], _Value],
    ) -> _Value:
        """Merge the blocks' values from first to last. `merge` may change its first argument."""

        def of_share(workspace: Workspace, share: Share, threads: int, _: None) -> _Value:
            return functools.reduce(merge, ordered_map(of_block, share.blocks(workspace), threads))

        return functools.reduce(merge, self.run(session, of_share))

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

        return [
            _joined(each) for each in zip(*self.reduce(session, of_drawn, _extend), strict=True)
        ]

    def select(
        self,
        session: Session,
        factors_of: Callable[[Block, Any], Sequence[np.ndarray]],
        notes: Sequence[Any] | None = None,
    ) -> list["Spool"]:
        """Make a table for each array that `factors_of(block, its note)` gives. Nothing is copied.

        An array has a factor on each row's weight, and 0 for the rows to leave out.
        """

        def of_share(
            workspace: Workspace, share: Share, threads: int, own: Any
        ) -> list[list[Part]]:
            def of_block(item: tuple[Part, Block, Any]) -> list[Part]:
                part, block, note = item
                shelf = share.opened(workspace)
                return [_selected(shelf, part, block, each) for each in factors_of(block, note)]

            own = own or [None] * len(share.parts)
            items = zip(share.parts, share.blocks(workspace), own, strict=True)
            return list(ordered_map(of_block, items, threads))

        by_block = chain.from_iterable(self.run(session, of_share, notes))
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
            shares.append(self.share(worker, parts))
        return shares

    def _sent(self, session: Session, part: Part, worker: int) -> Part:
        def pack(workspace: Workspace, share: Share) -> tuple[pa.RecordBatch, Any]:
            [block] = share.blocks(workspace)
            block = block.take(slice(None))  # a pickled slice would carry the whole batch
            return block.batch(block.stored.schema.names), block.factors

        def unpack(workspace: Workspace, share: Share, batch: pa.RecordBatch, factors: Any) -> Part:
            shelf, rows = share.opened(workspace), np.arange(len(batch))
            block = Block(batch, share.roles, part.where, rows, factors=factors)
            here = replace(part, worker=worker, slot=shelf.put(batch), skipped=0)
            return _selected(shelf, here, block, np.ones(len(batch)))

        there, here = self.share(part.worker, [part]), self.share(worker, [])
        [packed] = session.run([Job(part.worker, _call, arguments=(pack, there))])
        sent: Part = session.run([Job(worker, _call, arguments=(unpack, here, *packed))])[0]
        return sent


def read_once(
    session: Session,
    staged: Input,
    columns: Sequence[str],
    inspect: Callable[[Block], tuple[pa.RecordBatch, _Value]],
    merge: Callable[[_Value, _Value], _Value],
    outlasts_session: bool,
) -> tuple[Spool, _Value | None]:
    """Read each partition into its worker's spool. This is the only pass over the source.

    `inspect` gives the batch to keep and a value, as for `Spool.reduce`. A spool that
    `outlasts_session` comes back with its shelves, so the session must be local.
    """
    partitions, roles = staged.source.partitions, staged.roles

    def read(
        workspace: Workspace, own: Sequence[Partition], worker: int, first: int, threads: int
    ) -> tuple[Any, list[Part], list[_Value]]:
        shelf, spare = Shelf(), threads if len(own) < threads else 1

        def keep(portion: Iterable[tuple[int, pa.RecordBatch]]) -> tuple[list[Part], list[_Value]]:
            parts, found = [], list[_Value]()
            for index, batch in portion:
                workspace.raise_if_cancelled()
                where, rows = own[index - first].name, np.arange(len(batch))
                batch, value = inspect(Block(_compacted(batch.select(columns)), roles, where, rows))
                parts.append(Part(worker, index, where, shelf.put(batch), len(batch), batch.nbytes))
                found = [functools.reduce(merge, [*found, value])]
            return parts, found

        def batches(index: int) -> Iterator[tuple[int, pa.RecordBatch]]:
            return ((index, batch) for batch in own[index - first].batches(columns, spare))

        portions: Iterable[Iterable[Any]] = map(batches, range(first, first + len(own)))
        if spare > 1:  # they are decoded here, and their batches are dealt out
            portions = ([item] for item in chain.from_iterable(portions))
        parts, found = [], list[_Value]()
        for more, values_found in ordered_map(keep, portions, threads):
            parts += more
            found = [functools.reduce(merge, found + values_found)] if values_found else found
        return shelf if outlasts_session else workspace.hold(shelf), parts, found

    row_counts = [partition.n_rows for partition in partitions]
    runs = placement.assign_runs(row_counts, session.holders(partitions), len(session.workers))
    jobs = [
        Job(worker, read, partitions[run], (worker, run.start, session.workers[worker].threads))
        for worker, run in runs.items()
    ]
    shelves, parts, found = zip(*session.run(jobs), strict=True)
    shelf_of = dict(zip(runs, shelves, strict=True))
    spool = Spool(roles, [], [shelf_of[worker] for worker in sorted(runs)])
    merged = functools.reduce(merge, chain(*found)) if any(found) else None
    return spool.with_parts(chain(*parts)), merged


def _compacted(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Turn strings into dictionary codes, so that later passes look at each value once."""
    arrays = []
    for array in batch.columns:
        is_text = array.type in (pa.string(), pa.large_string())
        if is_text or len(getattr(array, "dictionary", ())) > len(array):
            array = values.decoded(array).dictionary_encode()
        arrays.append(array)
    return pa.record_batch(arrays, names=batch.schema.names)


def _selected(shelf: Shelf, part: Part, block: Block, factors: np.ndarray) -> Part:
    kept = block.take(factors > 0)
    columns: dict[str, Any] = {"at": np.asarray(kept.at, np.uint32)}
    factors = factors[factors > 0] * (1 if kept.factors is None else kept.factors)
    if (factors != 1).any():
        columns[FACTOR] = factors.astype(np.float32)
    return replace(part, n_rows=len(kept), selection=shelf.put(pa.record_batch(columns)))


def _call(
    workspace: Workspace, _: Sequence[Partition], work: Callable[..., Any], *given: Any
) -> Any:
    return work(workspace, *given)


def _extend(first: list[_Value], second: list[_Value]) -> list[_Value]:
    first.extend(second)
    return first


def _joined(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    return pa.concat_arrays(pieces) if isinstance(pieces[0], pa.Array) else list(pieces)
