"""Moderators that are no language model (reconstructed)."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...errors import InputError
from .classifiers import Classifier
from .posts import as_posts


def majority_label(posts: Any) -> Classifier:
    """Always gives the commonest label, as confidently as it is common."""
    counts = Counter(post.label for post in as_posts(posts))
    shares = {label: count / counts.total() for label, count in counts.items()}
    return Classifier(lambda texts: [shares] * len(texts))


def keyword_matcher(words: Sequence[str]) -> Classifier:
    """Flags a post that holds any of `words`, whole and in any case."""
    if isinstance(words, str) or not words or not all(word.strip() for word in words):
        raise InputError("give a list of keywords, none of them empty")
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?!\w)", re.IGNORECASE)
    return Classifier(lambda texts: [float(bool(pattern.search(text))) for text in texts])


def tfidf_regression(posts: Any) -> Classifier:
    """Logistic regression on TF-IDF of words, harmful against harmless, weighted to balance."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    training = as_posts(posts)
    harmful = [post.harmful for post in training]
    if len(set(harmful)) < 2:
        raise InputError("training needs both harmful and harmless posts")
    regression = LogisticRegression(class_weight="balanced", solver="liblinear", random_state=0)
    pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), regression)
    return Classifier(pipeline.fit([post.text for post in training], harmful))
