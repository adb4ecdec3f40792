"""Generated columns and labels. Independent columns flatter every solver, so none are."""

import numpy as np
from scipy import sparse, special

_TOPICS = 100
_WORDS_IN_A_TOPIC = 2_000
_SHARE_ON_TOPIC = 0.4


def correlated_columns(rng, n_rows, n_features, correlation):
    """Normal columns, each correlated with its neighbour."""
    columns = rng.standard_normal((n_features, n_rows))
    for j in range(1, n_features):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    return np.ascontiguousarray(columns.T)


def _zipf_ranks(rng, n_ranks, size, offset=3):
    """Ranks drawn about in proportion to 1 / (rank + offset), by inverting that law's integral."""
    return (offset * np.expm1(rng.random(size) * np.log1p(n_ranks / offset))).astype(np.int32)


def _word_counts(rng, n_rows, topic_words, n_words):
    """Each row mixes the common language with two topics, whose words therefore occur together."""
    lengths = np.ceil(rng.lognormal(3.9, 0.75, n_rows)).astype(int)
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), lengths)
    words = _zipf_ranks(rng, n_words, len(rows))
    on_topic = np.flatnonzero(rng.random(len(rows)) < _SHARE_ON_TOPIC)
    is_second = (rng.random(len(on_topic)) < 0.3).astype(int)
    topics = rng.integers(_TOPICS, size=(n_rows, 2))[rows[on_topic], is_second]
    words[on_topic] = topic_words[topics, _zipf_ranks(rng, _WORDS_IN_A_TOPIC, len(on_topic))]
    # Real vocabularies are alphabetical: sorted by frequency, they would be kinder to the cache.
    columns = rng.permutation(n_words).astype(np.int32)[words]
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), shape=(n_rows, n_words))


def text(rng, n_rows, n_words):
    """Documents as tf-idf rows of unit length, in CSR."""
    topic_words = _zipf_ranks(rng, n_words, (_TOPICS, _WORDS_IN_A_TOPIC), offset=1_000)
    X = _word_counts(rng, n_rows, topic_words, n_words)
    documents_with_word = np.bincount(X.indices, minlength=n_words)
    X.data *= (1 + np.log((1 + n_rows) / (1 + documents_with_word)))[X.indices]
    norms = np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1]))
    X.data /= np.repeat(norms, np.diff(X.indptr))
    return X


def labels(rng, X, signal=2.0, cutpoints=(0.5,), share_relevant=1.0):
    """Levels from a logistic model whose scores spread by `signal`; one cutpoint gives 0 and 1."""
    coef = rng.standard_normal(X.shape[1])
    if share_relevant < 1:
        coef[rng.permutation(len(coef))[round(share_relevant * len(coef)) :]] = 0
    scores = X @ coef
    if sparse.issparse(X):  # its columns are not centred, which would unbalance the classes
        scores -= scores.mean()
    return np.searchsorted(
        cutpoints, signal * scores / scores.std() + rng.logistic(size=X.shape[0])
    )


def classes(rng, X, n_classes, signal=2.0):
    """Labels from a softmax model, numbered without gaps even if a class was never drawn."""
    scores = X @ rng.standard_normal((X.shape[1], n_classes))
    drawn = np.argmax(signal * scores / scores.std() + rng.gumbel(size=scores.shape), axis=1)
    return np.unique(drawn, return_inverse=True)[1]


def one_hot(rng, n_rows, levels):
    """Indicators of correlated categories, in CSR. Each category has common and rare levels."""
    quantiles = special.ndtr(correlated_columns(rng, n_rows, len(levels), 0.8))
    columns = (quantiles**3 * levels).astype(int) + np.cumsum(levels) - levels
    rows = np.repeat(np.arange(n_rows), len(levels))
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns.ravel())), (n_rows, sum(levels)))
