"""The tokeniser in ONNX Runtime against the one in Python."""

import unicodedata
from functools import cache

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sklearn_xgbgpu._data.kinds.column import Column
from sklearn_xgbgpu._linear.terms import TextTerm
from sklearn_xgbgpu._linear.tokens import VERSION
from sklearn_xgbgpu._onnx.graph import Graph
from sklearn_xgbgpu._onnx.text import find_tokens

# Ten scripts with their marks, then halfwidth kana, jamo, emoji, ligatures and invisible signs.
WORDS = [
    *("Straße", "İstanbul", "Việt", "ΟΔΥΣΣΕΎΣ", "Ёлка", "שָׁלוֹם", "أَلْمَدِينَة", "हिँदी", "க்ஷௌமொ"),
    *("น้ำกุ้ง", "x" * 40),
    *("ကျွန်ုပ်န့်", "東京ガス", "한국어", "ｶﾞｽﾊﾟ", "ೋ", "👩‍👩‍👧", "❤️", "1️⃣", "🇬🇧", "ﬁﷺ½㈱"),
    *("a\u00adb", "≠", "٣"),
    *("C++", "c#", "a*", "BBB-", ".net", "5%", "$", "<18", "e-mail", "^", "\0"),
]  # fmt: skip
FORMS = st.sampled_from(["NFC", "NFD", "NFKD"])
PARTS = sorted(set(unicodedata.normalize("NFD", "".join(WORDS)) + "".join(WORDS)))
PIECES = [
    st.builds(unicodedata.normalize, FORMS, st.sampled_from(WORDS)),
    st.sampled_from(PARTS),
    st.text(" a1+#-*.%$<>", max_size=7),
    st.characters(codec="utf-8"),
    st.just(" "),
]
TEXTS = st.lists(st.one_of(PIECES), max_size=12).map("".join)


def bags_of(term, texts):
    bags = term.bags(term.cells(pa.array(texts), "X"))
    own = np.split(bags.tokens, bags.edges[1:-1])
    return [sorted(own[at].tolist()) for at in bags.of_rows[:, 0]]


@cache
def term_and_session(version):
    rng, term = np.random.default_rng(0), TextTerm(Column("text"), tokeniser=version)
    texts = [" ".join(rng.choice(WORDS, 3)) for _ in range(1500)]
    texts += ["".join(rng.choice(each, 6)) for each in (PARTS, [*" a1+#-*.%$<>"]) * 1500]
    term, _ = term.learned(term.cells(pa.array(texts * 2), "X"), 10**6, 1)
    graph = Graph("~")
    found = find_tokens(term, graph.input("text", object, ["rows"]))
    for name, value in zip(("rows", "tokens"), found, strict=True):
        graph.output(value, name, np.int64, ["found"])
    return term, onnxruntime.InferenceSession(graph.to_model("", "", {}).SerializeToString()), texts


def check(version, texts):
    term, session, _ = term_and_session(version)
    rows, tokens = session.run(None, {"text": np.array(texts, object)})
    found = [tokens[(rows == row) & (tokens >= 0)].tolist() for row in range(len(texts))]
    assert found == bags_of(term, texts)


VERSIONS = [VERSION, pytest.param(1, marks=pytest.mark.slow)]


@pytest.mark.parametrize("version", VERSIONS)
@given(st.lists(TEXTS, min_size=1, max_size=4))
@example([""])
@example(["c# " + "é" * 2043 + " a* " + end for end in ("C++", "東京", "👩", "Straße")])
def test_any_text_has_the_same_tokens(version, texts):
    check(version, texts)


@pytest.mark.parametrize("version", VERSIONS)
def test_texts_whose_every_token_is_known(version):
    check(version, term_and_session(version)[2][::3])
