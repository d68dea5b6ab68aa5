"""Fetching one column to the driver, and fixing which row is which from then on."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pandas as pd

from ..arrow_types import bytes_as_text, whole_as_integers
from ..errors import DataError
from ..frames import engines, streams
from ..frames.objects import check_times_of_day, from_objects
from ..scratch import ParcelFile
from ..source import Partition, Source


def read_labels(source: Source, label: str) -> tuple[tuple[Partition, ...], np.ndarray]:
    """Fetch the labels, and count the rows of the partitions that have any."""
    if engines.engine_of(source) == "dask":
        source = engines.persist_dask(source) if engines.dask_client() else _on_disk(source)
    partitions, pieces = [], []
    for partition, own in zip(source.partitions, _fetch(source, label), strict=True):
        if n_missing := sum(int(pd.isna(piece).sum()) for piece in own):
            raise DataError(
                f"The label column {label!r} has {n_missing:,} missing value(s) in "
                f"{partition.name}. Drop those rows or give them a label."
            )
        if own:
            partitions.append(replace(partition, n_rows=sum(map(len, own))))
            pieces += own
    if not pieces:
        raise DataError(f"{source.name} has no rows (0 samples).")
    return tuple(partitions), _joined(pieces, label)


def _joined(pieces: list[np.ndarray], label: str) -> np.ndarray:
    """Join labels exactly. NumPy would join uint64 with int64 as floats, and merge long IDs."""
    labels = np.concatenate(pieces)
    if labels.dtype.kind != "f" or all(piece.dtype.kind == "f" for piece in pieces):
        return labels
    exact = from_objects(np.concatenate(pieces, dtype=object), f"The label column {label!r}")
    return np.array(exact)


def _on_disk(source: Source) -> Source:
    """Copy a Dask collection to a file. With no cluster, persisting would fill this process."""
    parcels = ParcelFile.temporary()
    copies = (
        streams.spooled(p.batches(source.columns), parcels, p.name) for p in source.partitions
    )
    return replace(source, partitions=tuple(chain.from_iterable(copies)))


def _fetch(source: Source, label: str) -> list[list[np.ndarray]]:
    if engines.engine_of(source) == "ray":  # which would send this process whole blocks
        import ray

        pick = ray.remote(_labels_of)
        return list(ray.get([pick.remote(partition, label) for partition in source.partitions]))
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(_labels_of, source.partitions, repeat(label)))


def _labels_of(partition: Partition, label: str) -> list[np.ndarray]:
    """Convert through the distinct values, so that rows point to a few Python objects."""
    pieces = []
    for batch in partition.batches([label]):
        check_times_of_day(batch[label], f"The label column {label!r}")
        # scikit-learn's metrics and splitters refuse decimals, bytes and UUIDs.
        labels = bytes_as_text(whole_as_integers(batch[label]))
        codes, distinct = pd.factorize(labels.to_pandas(), use_na_sentinel=False)
        pieces.append(np.asarray(distinct)[codes])
    return pieces
