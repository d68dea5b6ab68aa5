"""Which rows are held out for validation: the same ones however the rows are divided."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sklearn_xgbgpu_connectors.errors import DataError

from .._backends.base import Session
from . import names
from .block import Block, class_rates, uniform
from .classes import codes_of
from .keys import BY_GROUP, SAMPLED_ROWS, Key
from .profile import Profile
from .spool import Spool


@dataclass(frozen=True)
class Holdout:
    """A seeded share of each class.

    Attributes
    ----------
    class_rows, held_rows : (classes,)
    factors : (classes,), on the held-out rows' weights, where a class gives less than its share
    """

    class_rows: np.ndarray
    held_rows: np.ndarray
    factors: np.ndarray
    seed: int

    @classmethod
    def of(
        cls, class_rows: np.ndarray, fraction: float, seed: int, most_rows: float = np.inf
    ) -> "Holdout":
        """Take `fraction` of each class, and of the largest less if that passes `most_rows`."""
        wanted = np.floor(class_rows * fraction + 0.5).astype(np.int64)
        wanted = np.clip(wanted, 0, np.maximum(class_rows - 1, 0))
        held = np.rint(wanted * class_rates(wanted, most_rows)).astype(np.int64)
        return cls(class_rows, held, wanted / np.maximum(held, 1), seed)

    @property
    def is_representative(self) -> bool:
        """Its scores say nothing of the classes that are too small to give it a row."""
        is_scored = self.held_rows > 0
        return bool(is_scored.sum() > 1 and self.class_rows @ is_scored > self.class_rows.sum() / 2)

    def split(self, session: Session, spool: Spool, profile: Profile) -> list[Spool]:
        """Give the rows to train on, and the held-out ones."""
        seen, before = np.zeros(len(self.class_rows), np.int64), []
        for counts in profile.blocks:
            before.append(seen.copy())
            seen[codes_of(counts.labels, spool.classes)] += counts.rows
        return spool.noting(before).select(
            session, lambda block: self._sides(block, self.select(block.codes, block.note))
        )

    def select(self, codes: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Cut each class's rows into equal runs, and mark one row of each.

        `seen` counts each class's rows before these.
        """
        counts, total = np.bincount(codes, minlength=len(seen)), np.maximum(self.class_rows, 1)
        # List the runs that these rows reach into, each with its class.
        first_runs = seen * self.held_rows // total
        n_runs = -(-(seen + counts) * self.held_rows // total) - first_runs
        code = np.repeat(np.arange(len(seen)), n_runs)
        run = np.arange(len(code)) + (first_runs - n_runs.cumsum() + n_runs)[code]
        start, stop = (-(-edge * total[code] // self.held_rows[code]) for edge in (run, run + 1))
        # A hash picks within the run: a fixed position could fall in step with the data.
        draw = pd.util.hash_array((run * len(seen) + code) ^ (self.seed << 32)) >> np.uint64(1)
        nth = start + draw.astype(np.int64) % (stop - start) - seen[code]
        places = (nth + (counts.cumsum() - counts)[code])[(nth >= 0) & (nth < counts[code])]
        is_held = np.zeros(len(codes), bool)
        is_held[np.argsort(codes.astype(np.uint16), kind="stable")[places]] = True
        return is_held

    def split_by_id(self, session: Session, spool: Spool, name: str) -> list[Spool]:
        """As `split`, but a class's rows that share a value of this column stay together."""

        def keys_of(block: Block) -> np.ndarray:
            hashes = names.hashes(block.column(name))
            return uniform(np.where(hashes > 0, hashes, block.hashes), self.seed)

        rates = class_rates(self.class_rows, SAMPLED_ROWS)
        codes, keys = spool.gather(session, lambda block: (block.codes, keys_of(block)), rates)
        lowest = np.full(len(rates), np.inf)
        for code, own in pd.Series(keys).groupby(codes):
            distinct, rows = np.unique(own, return_counts=True)
            if self.held_rows[code] and len(distinct) > 1:
                lowest[code] = _nearest_cut(
                    distinct[1:], rows[1:], self.held_rows[code] * rates[code]
                )
        return spool.select(
            session, lambda block: self._sides(block, keys_of(block) >= lowest[block.codes])
        )

    def _sides(self, block: Block, is_held: np.ndarray) -> list[Block]:
        held = block.take(is_held)
        if (self.factors > 1).any():
            held = replace(held, new_weights=held.weights * self.factors[held.codes])
        return [block.take(~is_held), held]


def split_by_key(session: Session, spool: Spool, key: Key, fraction: float) -> list[Spool]:
    """Give the rows to train on, and about `fraction` with the highest keys. NaN trains."""
    [sample] = spool.gather(session, lambda block: [key.of(block)], SAMPLED_ROWS / len(spool))
    keys, rows = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if len(keys) < 2:
        raise DataError(
            f"`{key.by}` has column {key.name!r}, which has too few different values to divide "
            "the rows by. Name another, or pass `X_val` and `y_val`."
        )
    wanted = fraction * len(sample)
    # One large group would otherwise take most of the rows out of training.
    is_spared = (rows > max(2 * wanted, int(rows.min()))) & (key.by == BY_GROUP)
    spared, may_go = keys[is_spared], np.flatnonzero(~is_spared)[int(not is_spared.any()) :]
    lowest = _nearest_cut(keys[may_go], rows[may_go], wanted)
    share = rows[(keys >= lowest) & ~is_spared].sum() / len(sample)
    if share > (1 + fraction) / 2 or share < fraction / 10:
        raise DataError(
            f"`{key.by}` has column {key.name!r}, whose values allow no split near "
            f"`validation_fraction={fraction}`: the nearest holds out {share:.1%} of the rows. "
            "Name a finer column, change that share, or pass `X_val` and `y_val`."
        )

    def sides(block: Block) -> list[Block]:
        is_held = ((own := key.of(block)) >= lowest) & ~np.isin(own, spared)
        return [block.take(~is_held), block.take(is_held)]

    return spool.select(session, sides)


def _nearest_cut(keys: np.ndarray, rows: np.ndarray, wanted: float) -> float:
    """Find the one of these rising keys from which up there are nearest to `wanted` rows."""
    return float(keys[-1 - np.abs(rows[::-1].cumsum() - wanted).argmin()])
