import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sklearn_xgbgpu._data.block import class_rates
from sklearn_xgbgpu._data.kinds.column import Column
from sklearn_xgbgpu._linear import tokens
from sklearn_xgbgpu._linear.sample import fold_of_rows
from sklearn_xgbgpu._linear.terms import TextTerm


def tokens_of(*texts, version=tokens.VERSION):
    found = tokens.tokenise(pa.array(texts, pa.large_binary()), version)
    names = tokens.names_of(found.chars, found.spans)
    np.testing.assert_array_equal(tokens.hashes_of(names), found.hashes)
    return [names[start:stop] for start, stop in zip(found.edges, found.edges[1:], strict=False)]


def test_words_pairs_and_pieces_of_words():
    pieces = {" bp", "bp ", " oi", "oil", "il ", " oil", "oil "}
    [found] = tokens_of("BP-Oil")
    assert set(found) == {" bp ", " oil ", "^ bp ", " bp oil ", " oil $", *pieces}
    assert tokens_of("", " ?! ") == [[], []]


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("CAFÉ  Zürich", "cafe zurich"),
        (unicodedata.normalize("NFD", "Crème 서울"), "creme 서울"),
        ("Straße Łódź Tromsø İzmir", "strasse lodz tromso izmir"),
        ("\uff21\uff22\uff11 co\xadop", "ab1 coop"),
        ("東京タワー", "東 京 タ ワ ー"),
        ("a\0b\tc\u2003d", "a b c d"),
        (
            "tea+cake, store#12 - e-mail... paypal*shop <b>****1</b>",
            "tea cake store 12 e mail paypal shop b 1 b",
        ),
        ("C\u266f A\u2212 A\u2013 \uff23\uff0b\uff0b", "c# a- a- c++"),
        ("خُبْزٌ لحـــم إِلَى ١٢", "خبز لحم الي 12"),
        ("שָׁלוֹם ܫܠܵܡܵܐ", "שלום ܫܠܡܐ"),
        ("ज़रूर हँस", "जरूर हंस"),
        ("ᾠδῇ молоко\u0301 Hawai\u02bbi", "ωδη молоко hawai'i"),
        ("葛\U000e0100 1\ufe0f\u20e3", "葛 1"),
        (b"caf\xe9 bar\xe2\x82", "caf bar"),
    ],
)
def test_spellings_that_count_as_one(written, plain):
    assert tokens_of(written) == tokens_of(plain)


@pytest.mark.parametrize(
    "words",
    [
        "C C+ C++ C# C++11 C11 F#7 F7",
        "A A+ A- A* A-- BBB BBB- HER2+ HER2-",
        "5 -5 +5 5+ 5% $5 <5 >5 .5 % $ < > +",
        "NET .NET",
        "कल काल कुल क्ल ไม ไม่ ไม้ か が ပို ပို့",
    ],
)
def test_signs_and_marks_that_change_a_word_are_kept(words):
    found = tokens_of(*(f"a ({word}), b" for word in words.split()))
    assert len(set(map(frozenset, found))) == len(words.split())


def test_the_first_version_keeps_its_own_tokens():
    assert tokens_of("C++ -5%", version=1) == tokens_of("c 5")
    assert " خُبز " in tokens_of("خُبز", version=1)[0]


@given(st.lists(st.text() | st.text("a1 +-#.%") | st.binary(), min_size=1, max_size=6))
def test_a_text_has_distinct_tokens_whatever_its_neighbours(texts):
    for text, found in zip(texts, tokens_of(*texts), strict=True):
        assert [found] == tokens_of(text)
        assert len(found) == len(set(found))


@given(st.lists(st.text("abc ", max_size=12), min_size=1, max_size=30), st.integers(0, 40))
def test_learning_gives_the_bags_that_prediction_does(texts, most):
    term = TextTerm(Column("note"))
    cells = term.cells(pa.array(texts), "X")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokens, "_BYTES_AT_ONCE", 40)
        learned, bags = term.learned(cells, most, threads=2)
    np.testing.assert_equal(tuple(bags), tuple(learned.bags(cells)))
    rows = [sum(name in own for own in tokens_of(*texts)) for name in learned.names]
    assert len(rows) <= most and rows == sorted(rows, reverse=True) and 1 not in rows


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=9), st.integers(1, 5000))
def test_the_sample_takes_rare_classes_whole_and_others_alike(sizes, most_rows):
    taken = class_rates(np.array(sizes), most_rows) * sizes
    assert taken.sum() == pytest.approx(min(most_rows, sum(sizes)))
    np.testing.assert_allclose(taken, np.minimum(sizes, taken.max()))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20)), min_size=1, max_size=60))
def test_a_classs_folds_are_runs_of_its_keys(pairs):
    labels, keys = np.transpose(pairs)
    folds = fold_of_rows(labels, keys.astype(float))
    for row, other in np.argwhere((labels == labels[:, None]) & (keys[:, None] <= keys)):
        assert 0 <= folds[row] <= folds[other] < 4
