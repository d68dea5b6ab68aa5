"""What a user does to a data frame before any of the peers can take it."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import timed
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler

# A column of strings with more values than this may be read as text too.
MANY_VALUES = 1000


class Table(NamedTuple):
    """`n_categories` has an entry for each feature, and `seconds` were spent on `features`."""

    features: Any
    labels: np.ndarray
    held: Any
    n_categories: np.ndarray
    seconds: float

    def is_categorical(self, most_categories):
        return (self.n_categories > 0) & (self.n_categories <= most_categories)


def encoded(train, held, text=None, quantiles=None):
    """For a network if `quantiles` is true or false, and otherwise for trees."""

    def fit():
        encoding = Encoding(train, text) if quantiles is None else SmoothEncoding(train, quantiles)
        return encoding, encoding.features(train, fit=True)

    (encoding, features), seconds = timed(fit)
    sizes = encoding.n_categories
    if quantiles is None:
        sizes = np.pad(sizes, (0, features.shape[1] - len(sizes)))
    return Table(features, encoding.labels, encoding.features(held), sizes, seconds)


class Encoding:
    """Codes for labels and strings, and numbers for dates, as trees need them.

    `text` adds features: "words" gives a sparse matrix of TF-IDF, and "components" 128 dense ones.
    """

    def __init__(self, train, text=None):
        self.classes, self.labels = np.unique(train["label"], return_inverse=True)
        self.categories = {
            name: pd.Index(column.dropna().unique()).sort_values()
            for name, column in train.drop(columns="label").items()
            if pd.api.types.is_string_dtype(column.dropna())
        }
        self.texts = [name for name, found in self.categories.items() if len(found) > MANY_VALUES]
        self._text = self._reader(text) if text and self.texts else None
        names = train.columns.drop("label")
        self.n_categories = np.array([len(self.categories.get(name, ())) for name in names])

    def _reader(self, text):
        if text == "words":
            words = partial(TfidfVectorizer, min_df=2, max_features=5000, dtype=np.float32)
            return make_column_transformer(*((words(), name) for name in self.texts))
        tokens = make_column_transformer(*((_tokens(), name) for name in self.texts))
        return make_pipeline(tokens, TruncatedSVD(128, n_iter=2, random_state=0))

    def strings(self, frame):
        return frame[list(self.categories)].astype(object).fillna("")

    def numbers(self, frame):
        columns = [np.empty((len(frame), 0), np.float32)]
        for name, column in frame.drop(columns="label").items():
            if name in self.categories:
                codes = self.categories[name].get_indexer(column)
                column = np.where(codes < 0, np.nan, codes)
            elif not pd.api.types.is_numeric_dtype(column):
                column = (pd.to_datetime(column) - pd.Timestamp(0)) / pd.Timedelta(days=1)
            columns.append(np.asarray(column, np.float32))
        return np.column_stack(columns)

    def features(self, frame, fit=False):
        if self._text is None:
            return self.numbers(frame)
        text = _transformed(self._text, self.strings(frame), fit).astype(np.float32)
        if sparse.issparse(text):
            return sparse.hstack([sparse.csr_matrix(self.numbers(frame)), text], format="csr")
        return np.hstack([self.numbers(frame), text])


class SmoothEncoding(Encoding):
    """Scaled numbers, and tokens for strings, as a linear model or a network needs them."""

    def __init__(self, train, quantiles):
        super().__init__(train)
        scaler = QuantileTransformer(n_quantiles=256, random_state=0) if quantiles else None
        imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
        self._scaler = make_pipeline(scaler, imputer, StandardScaler())
        whole = OneHotEncoder(handle_unknown="ignore", dtype=np.float32), list(self.categories)
        texts = ((_tokens(), name) for name in self.texts)
        self._tokens = make_column_transformer(whole, *texts, sparse_threshold=1)

    def features(self, frame, fit=False):
        # With a column of zeros, since scikit-learn refuses to scale none.
        plain = np.pad(self.numbers(frame)[:, self.n_categories == 0], ((0, 0), (0, 1)))
        numbers = _transformed(self._scaler, plain, fit).clip(-6, 6).astype(np.float32)
        tokens = _transformed(self._tokens, self.strings(frame), fit)
        return numbers, sparse.csr_matrix(tokens, dtype="f")


def _transformed(transformer, rows, fit):
    return transformer.fit_transform(rows) if fit else transformer.transform(rows)


def _tokens():
    """Words, pairs of words, and three or four letters within a word."""
    options = {"min_df": 2, "sublinear_tf": True, "max_features": 50_000, "dtype": np.float32}
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), **options),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), **options),
    )
