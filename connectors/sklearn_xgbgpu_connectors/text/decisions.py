"""From the evidence, a column's role and its training to its format.

No decision fails. A cell that does not fit is an error when it is read, so an unused one never is.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..source import Conversion, Source
from .evidence import CLASSES, Evidence, Trait
from .formats import Format, Kind, normal_texts, read_cells
from .options import TextOptions

_MARKS = {Trait.POINT: ".", Trait.COMMA: ","}
_ORDERS = {Trait.DAY_FIRST: True, Trait.MONTH_FIRST: False}
# More than this many are the words of names such as "4010 Rent".
_MOST_UNITS = 4
# Pairs of decimal marks, or of orders of day and month: what a column shows, and had in training.
_Votes = set[tuple[Any, Any]]


@dataclass(frozen=True, eq=False)
class TextColumn:
    """The conversion of a text file's column, or of the keys in folders' names."""

    name: str
    evidence: Evidence
    options: TextOptions
    separator: str = ","
    # A label, key or named category, whose spelling is its value.
    is_code: bool = False
    trained: Format | None = None
    # The categories of training, if they have spaces or accents that a file's cells would lose.
    known: pa.Array | None = None
    format: Format = field(default_factory=Format)

    def __call__(self, cells: pa.Array) -> pa.Array:
        if cells.type not in (pa.string(), pa.large_string(), pa.int64()):  # keys may be integers
            return cells
        cells = cells.cast(pa.string())
        values = read_cells(cells, self.name, self.format, self.trained is not None)
        if self.known is None or self.format.kind != "text":
            return values
        known = self.known.cast(cells.type)
        exact = pc.index_in(pc.if_else(values.is_valid(), cells, None), known)
        found = pc.coalesce(exact, pc.index_in(values, normal_texts(known)))
        return pc.coalesce(known.take(found), values)


def text_columns(source: Source) -> dict[str, TextColumn]:
    pairs = source.conversions.items()
    return {name: each.convert for name, each in pairs if isinstance(each.convert, TextColumn)}


def retyped(source: Source, changed: Mapping[str, TextColumn]) -> Source:
    """Decide the formats of all text columns anew, after the roles of some have changed."""
    columns = decided({**text_columns(source), **changed})
    formats = {name: column.format.to_json() for name, column in columns.items()}
    conversions = {name: Conversion(column.name, column) for name, column in columns.items()}
    return replace(source, formats={**source.formats, **formats}).converted(conversions)


def with_codes(source: Source, names: Collection[str]) -> Source:
    """Keep these columns as text, unless all their cells are plain integers, flags or ISO dates."""
    codes = {n: replace(c, is_code=True) for n, c in text_columns(source).items() if n in names}
    return retyped(source, codes) if codes else source


def is_measurement(column: TextColumn) -> bool:
    """Whether it holds fractions with three decimals, such as 1.250, which codes seldom have."""
    counts, form = column.evidence.counts, column.format
    mark = "." if counts[Trait.UNCLEAR_POINT] else ","
    return bool(counts[Trait.UNCLEAR]) and (form.kind, form.decimal) == ("number", mark)


def decided(columns: Mapping[str, TextColumn]) -> dict[str, TextColumn]:
    """Give each column its format. What one shows of marks and orders settles the others'."""
    kinds = {name: _kind(column) for name, column in columns.items()}
    marks, orders = set(), set()
    for name, column in columns.items():
        counts, trained = column.evidence.counts, column.trained or Format()
        # 1.200.300 alone shows nothing, unless training has settled that it is no code.
        has_mark = counts[Trait.COMMA] + counts[Trait.POINT] > counts[Trait.DOT_GROUPS]
        if kinds[name] == "number" and (has_mark or column.trained):
            marks.add((_shown(column, _MARKS), trained.decimal))
        elif kinds[name] == "date":
            orders.add((_shown(column, _ORDERS), trained.is_day_first))
    return {
        name: replace(column, format=_format(column, kinds[name], marks, orders))
        for name, column in columns.items()
    }


def _implied(votes: _Votes, trained: Any) -> set[Any]:
    """Say what a column has that shows nothing itself: as in training, unless others changed."""
    counted = {shown for shown, before in votes if trained is None or before not in (None, shown)}
    return counted - {None} or {trained} - {None}


def _shown(column: TextColumn, spellings: Mapping[Trait, Any]) -> Any:
    """Find the one of two spellings that more of a column's cells need, if any cell needs one."""
    counts = column.evidence.counts
    commonest = max(spellings, key=counts.__getitem__)
    return spellings[commonest] if counts[commonest] else None


def _only(votes: set[Any]) -> Any:
    return next(iter(votes)) if len(votes) == 1 else None


def _kind(column: TextColumn) -> Kind:
    counts, declared = column.evidence.counts, (column.options.column_types or {}).get(column.name)
    kind = declared or (column.trained.kind if column.trained else _inferred(column))
    if kind in ("text", "date", "time"):
        return kind
    if counts[Trait.BOOLEAN] > counts[Trait.NUMBER] + counts[Trait.WITH_UNIT]:
        return "boolean"
    is_whole = counts[Trait.INTEGER] == counts[Trait.NUMBER] and not counts[Trait.WITH_UNIT]
    return "integer" if is_whole else "number"


def _inferred(column: TextColumn) -> Kind:
    counts, samples = column.evidence.counts, column.evidence.samples
    n_values = counts[Trait.VALUE]

    def are_the_rule(*traits: Trait) -> bool:
        """Whether they fill half of the column, or all that a placeholder or two leave."""
        n_own, n_all = (sum(len(samples[t]) for t in each) for each in (traits, CLASSES))
        return 2 * sum(map(counts.__getitem__, traits)) >= n_values or n_own >= max(5, n_all - 2)

    if not n_values:
        return "text" if column.is_code else "number"
    if counts[Trait.ISO if column.is_code else Trait.DATE] == n_values:
        return "date"
    if n_values in (counts[Trait.BOOLEAN], counts[Trait.PLAIN_INTEGER]):
        return "number"
    if column.is_code or 10 * counts[Trait.DOTTED] >= n_values:
        return "text"
    units = [Trait.WITH_UNIT] if len(samples["units"]) <= _MOST_UNITS else []
    if are_the_rule(Trait.NUMBER, *units):
        return "text" if _holds_codes(column.evidence) else "number"
    if are_the_rule(Trait.DATE_LIKE):
        return "date"
    return "time" if are_the_rule(Trait.TIME) else "text"


def _holds_codes(evidence: Evidence) -> bool:
    """Whether its digits are surely codes. In doubt they are numbers, which refuse a code."""
    counts, has_one_width = evidence.counts, len(evidence.samples["widths"]) == 1
    n_values, n_numbers = counts[Trait.VALUE], counts[Trait.NUMBER] + counts[Trait.WITH_UNIT]
    if not counts[Trait.CODE]:
        return counts[Trait.DOT_GROUPS] == n_values > 1 and has_one_width
    if counts[Trait.INTEGER] == n_values:
        return has_one_width or 10 * counts[Trait.CODE] >= n_values
    return n_numbers - counts[Trait.INTEGER] <= n_values - n_numbers


def _format(column: TextColumn, kind: Kind, marks: _Votes, orders: _Votes) -> Format:
    """Settle a format: by the options, then by the cells, and then as in training."""
    options, counts, trained = column.options, column.evidence.counts, column.trained or Format()
    missing = trained.missing_values if options.missing_values is None else options.missing_values
    form = Format(kind, missing_values=sorted(missing) or ())
    if kind in ("number", "integer"):
        is_declared = column.name in (options.column_types or {})
        unit = next(iter(column.evidence.samples["units"]), "")
        return replace(
            form,
            decimal=options.decimal or _decimal(column, trained, marks),
            separator=column.separator,
            # Dropping a unit needs the user's word: 12% may have been 0.12 in training.
            unit=unit if is_declared or unit == trained.unit else "",
            is_declared=is_declared or trained.is_declared,
        )
    if kind != "date":
        return form
    others = _only(_implied(orders, trained.is_day_first))
    found = _order_of(options.date_format), _shown(column, _ORDERS), others
    is_day_first = next((order for order in found if order is not None), None)
    is_kept = not options.date_format and _order_of(trained.date_format) in (None, is_day_first)
    is_unread = is_kept and trained.date_format is not None  # the evidence was taken without it
    return replace(
        form,
        is_day_first=is_day_first,
        date_format=trained.date_format if is_kept else options.date_format,
        has_clock=bool(counts[Trait.CLOCK]) or is_unread,
        has_zone=bool(counts[Trait.ZONE]) or (is_unread and trained.has_zone),
    )


def _decimal(column: TextColumn, trained: Format, marks: _Votes) -> str | None:
    own, counts = _shown(column, _MARKS), column.evidence.counts
    if own and (own == trained.decimal or not counts[Trait.UNCLEAR]):
        return str(own)
    votes = _implied(marks, trained.decimal) | ({own} - {None})
    is_as_trained = trained.decimal and trained.separator == column.separator
    favours_point = column.separator == "," or (column.separator == "\t" and not votes)
    if favours_point and counts[Trait.UNCLEAR_POINT] and not is_as_trained:
        votes.add(".")
    return _only(votes)


def _order_of(date_format: str | None) -> bool | None:
    """Whether the day comes before the month, in a format that ends in the year."""
    day, month, year = ((date_format or "").lower().find(part) for part in ("%d", "%m", "%y"))
    return day < month if 0 <= day < year and 0 <= month < year else None
