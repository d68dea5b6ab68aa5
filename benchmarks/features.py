"""What a user does to a data frame before any of the peers can take it."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler

# A column of strings with more values than this may be read as text too.
MANY_VALUES = 1000


class Encoding:
    """Codes for labels and strings, and numbers for dates, as trees need them.

    Strings with at most `most_categories` values are marked as categorical. `text` adds features:
    "words" gives a sparse matrix of TF-IDF, and "components" 128 dense ones.
    """

    def __init__(self, train, most_categories=np.inf, text=None):
        self.classes, self.labels = np.unique(train["label"], return_inverse=True)
        self.log_shares = np.log(np.bincount(self.labels) / len(train))
        self.categories = {
            name: pd.Index(column.dropna().unique()).sort_values()
            for name, column in train.drop(columns="label").items()
            if pd.api.types.is_string_dtype(column.dropna())
        }
        self.texts = [name for name, found in self.categories.items() if len(found) > MANY_VALUES]
        self._text = self._reader(text).fit(self.strings(train)) if text and self.texts else None
        self.is_categorical = [
            name in self.categories and len(self.categories[name]) <= most_categories
            for name in train.columns.drop("label")
        ]
        self.is_categorical += [False] * (self.features(train[:1]).shape[1] - train.shape[1] + 1)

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

    def features(self, frame):
        if self._text is None:
            return self.numbers(frame)
        text = self._text.transform(self.strings(frame)).astype(np.float32)
        if sparse.issparse(text):
            return sparse.hstack([sparse.csr_matrix(self.numbers(frame)), text], format="csr")
        return np.hstack([self.numbers(frame), text])


class SmoothEncoding(Encoding):
    """Scaled numbers, and tokens for strings, as a linear model or a network needs them."""

    def __init__(self, train, quantiles):
        super().__init__(train)
        self._is_number = ~np.array(self.is_categorical)
        scaler = QuantileTransformer(n_quantiles=256, random_state=0) if quantiles else None
        imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
        self._scaler = make_pipeline(scaler, imputer, StandardScaler()).fit(self._plain(train))
        whole = OneHotEncoder(handle_unknown="ignore", dtype=np.float32), list(self.categories)
        texts = ((_tokens(), name) for name in self.texts)
        self._tokens = make_column_transformer(whole, *texts, sparse_threshold=1)
        self._tokens.fit(self.strings(train))

    def _plain(self, frame):
        """With a column of zeros, since scikit-learn refuses to scale none."""
        return np.pad(self.numbers(frame)[:, self._is_number], ((0, 0), (0, 1)))

    def both(self, frame):
        numbers = self._scaler.transform(self._plain(frame)).clip(-6, 6).astype(np.float32)
        return numbers, sparse.csr_matrix(self._tokens.transform(self.strings(frame)), dtype="f")


def _tokens():
    """Words, pairs of words, and three or four letters within a word."""
    options = {"min_df": 2, "sublinear_tf": True, "max_features": 50_000, "dtype": np.float32}
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), **options),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), **options),
    )
