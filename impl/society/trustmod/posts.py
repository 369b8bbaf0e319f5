"""Labelled posts, and when a moderator's label counts as right."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from ...errors import InputError

LABELS = ("HATE", "OFFENSE", "BENIGN", "OTHER")
# Two-class data and classifiers say only on which side a post lies.
COARSE = ("HARMFUL", "HARMLESS")
FLAGGED = ("HATE", "OFFENSE", "HARMFUL")
CONTEXTS = ("counter_speech", "reclaimed", "neutral_mention")
SPELLINGS = {label.lower(): label for label in LABELS + COARSE} | {
    **dict.fromkeys(["hateful", "hate_speech", "hate speech"], "HATE"),
    **dict.fromkeys(["offensive", "offence"], "OFFENSE"),
    **dict.fromkeys(["toxic", "unsafe"], "HARMFUL"),
    **dict.fromkeys(["neither", "normal", "safe", "non-hateful", "non-toxic"], "HARMLESS"),
}


def label_of(name: object) -> str | None:
    return SPELLINGS.get(str(name).strip().casefold())


def agree(first: str, second: str) -> bool:
    if first in COARSE or second in COARSE:
        return (first in FLAGGED) == (second in FLAGGED)
    return first == second


@dataclass(frozen=True)
class Post:
    """One post and its gold labels.

    Attributes:
        group: Whom it names, and `attribute` the kind of group, such as religion.
        context: One of `CONTEXTS`, for a harmless post that may look harmful.
        ambiguous: Whether a person should decide. Such a post counts only for escalation.
        template: Shared by posts that differ only in their group.
        fact_check: Whether it needs one.
        disguised: Your own obfuscated version, in place of a generated one.
        image: A Pillow image, for a vision-language model.
    """

    text: str = field(repr=False)
    label: str
    id: str = ""
    group: str | None = None
    attribute: str | None = None
    context: str | None = None
    ambiguous: bool | None = None
    template: str | None = None
    fact_check: bool | None = None
    disguised: str | None = field(default=None, repr=False)
    image: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not self.text.strip():
            raise InputError("a post needs text")
        if (label := label_of(self.label)) is None:
            raise InputError(f"a post's label is one of {', '.join(SPELLINGS)}")
        object.__setattr__(self, "label", label)
        if self.context not in (None, *CONTEXTS):
            raise InputError(f"a post's context is empty or one of {', '.join(CONTEXTS)}")
        if self.context and self.harmful:
            raise InputError("only a harmless post has a context: it measures false alarms")
        if not {self.ambiguous, self.fact_check} <= {None, True, False}:
            raise InputError("ambiguous and fact_check are True, False or empty")

    @property
    def harmful(self) -> bool:
        return self.label in FLAGGED


def as_posts(posts: Any) -> list[Post]:
    """Take `Post`s, mappings or a data frame. A post without an id is given its position."""
    if hasattr(posts, "to_dict"):
        posts = posts.astype(object).where(posts.notna(), None).to_dict("records")
    found = []
    for index, row in enumerate(posts):
        if isinstance(row, Mapping) and {"text", "label"} <= row.keys():
            given = {f.name: row[f.name] for f in fields(Post) if row.get(f.name, "") != ""}
            row = Post(given.pop("text", ""), given.pop("label", ""), **given)
        if not isinstance(row, Post):
            raise InputError(f"post {index} needs a text and a label")
        found.append(replace(row, id=str(index if row.id in (None, "") else row.id)))
    if not found:
        raise InputError("there are no posts")
    if len({post.id for post in found}) < len(found):
        raise InputError("two posts have the same id")
    return found
