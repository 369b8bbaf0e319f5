"""From texts to a profile. All labels made here are model-labelled; the prompt is ours."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import InputError
from ...features import unit
from ...models.types import LanguageModel, chat
from .profile import LEAST_PER_GROUP, Expression, Profile, is_missing
from .replies import Annotation, Factors, read_annotation
from .transport import RELATION_TYPES
from .values import Value, activations, intensities, mode_means

_REPLY_TOKENS, _NEAREST, _SHORTLIST = 400, 2, 20


def annotate_by_text(
    model: LanguageModel,
    texts: Sequence[str],
    candidates: Sequence[Sequence[Value]],
    factors: Factors,
) -> list[Annotation | None]:
    """Ask a model or endpoint which candidates each text invokes. An unread reply is None."""
    prompts = [
        chat(_question(text, own, factors)) for text, own in zip(texts, candidates, strict=True)
    ]
    asked = [index for index, prompt in enumerate(prompts) if model.fits(prompt, _REPLY_TOKENS)]
    replies = model.generate([prompts[index] for index in asked], max_new_tokens=_REPLY_TOKENS)
    found: list[Annotation | None] = [None] * len(texts)
    for index, reply in zip(asked, replies, strict=True):
        # A reply that was cut short may hold only a draft.
        if reply.status == "stop" and reply.text:
            found[index] = read_annotation(reply.text, candidates[index], factors)
    return found


def _question(text: str, values: Sequence[Value], factors: Factors) -> str:
    catalogue = "\n".join(
        f"- {v.name} ({v.description}). Modes: {', '.join(v.modes)}" for v in values
    )
    states = json.dumps({factor: list(own) for factor, own in factors.items()})
    return (
        f"Label the values that a text invokes. The values are:\n{catalogue}\n"
        f"Relation types: {', '.join(RELATION_TYPES)}.\n"
        f"Context factors and their states: {states}\n"
        'Reply with JSON alone: {"values": [{"value": NAME, "mode": MODE, "relations": '
        '[{"partner": NAME, "type": TYPE}]}], "context": {FACTOR: STATE}}. '
        "Leave out whatever the text does not show; any list may be empty.\n"
        f"Text: {json.dumps(text, ensure_ascii=False)}"
    )


def annotate_by_embedding(
    embedder: Any, texts: Sequence[str], candidates: Sequence[Sequence[Value]]
) -> list[Annotation | None]:
    """A cheap stand-in for a model's reading, and not the paper's.

    Every candidate counts as invoked, in the mode whose examples are nearest. Values that share a
    text are recorded as a synergy.
    """
    values = {value.name: value for own in candidates for value in own}
    centres = {name: unit(mode_means(embedder, value)) for name, value in values.items()}
    return [
        Annotation(
            {v.name: int(np.argmax(centres[v.name] @ vector)) for v in own},
            {v.name: [(other.name, "synergy") for other in own if other is not v] for v in own},
        )
        for vector, own in zip(activations(embedder, texts), candidates, strict=True)
    ]


def _nearest(
    embedder: Any, texts: Sequence[str], values: Sequence[Value], count: int
) -> list[list[Value]]:
    similar = (
        activations(embedder, texts) @ activations(embedder, [v.description for v in values]).T
    )
    return [[values[i] for i in sorted(row)] for row in np.argsort(-similar, axis=1)[:, :count]]


def build_profile(
    texts: Sequence[str],
    groups: Sequence[str],
    annotator: Any,
    encoder: Any = None,
    *,
    values: Sequence[Value],
    documents: Sequence[str] | None = None,
    contexts: Sequence[Mapping[str, str]] | None = None,
    factors: Factors | None = None,
    invoked: Sequence[Sequence[str] | None] | None = None,
    retriever: Any = None,
    least: int = LEAST_PER_GROUP,
) -> Profile:
    """Label the texts and score their intensity.

    Args:
        annotator: A language model or endpoint, or an `Embedder`.
        encoder: A local model or `Embedder`, or a list of them. Without one there is no intensity.
        documents: Each text's independent unit. By default every text is its own.
        contexts: Each text's known states. They win over the annotator's.
        factors: Factors, with their states, for a language model to label.
        invoked: The values that you know each text to invoke, or None where you do not.
        retriever: An `Embedder` that shortlists 20 values a text, for a long catalogue.
    """
    if (
        isinstance(texts, str)
        or not len(texts)
        or not all(isinstance(t, str) and t.strip() for t in texts)
    ):
        raise InputError("texts must be a list of one or more texts, none of them blank")
    if any(
        len(one) != len(texts) for one in (groups, documents, contexts, invoked) if one is not None
    ):
        raise InputError("groups, documents, contexts and invoked need one entry for each text")
    if any(map(is_missing, [*groups, *(() if documents is None else documents)])):
        raise InputError("every text needs its group, and its document if any has one")
    if contexts is not None and not all(isinstance(given, Mapping) for given in contexts):
        raise InputError('contexts is a list of dicts: for a data frame, use .to_dict("records")')
    if any(
        isinstance(own, str)
        for own in [*(factors or {}).values(), *(() if invoked is None else invoked)]
    ):
        raise InputError("a factor's states and a text's invoked values are lists, not strings")
    texts, catalogue = list(texts), {value.name: value for value in values}
    if not values or len(catalogue) < len(values):
        raise InputError("values must be one or more, with different names")
    known = [None] * len(texts) if invoked is None else list(invoked)
    if strange := {name for own in known for name in own or ()} - catalogue.keys():
        raise InputError(f"{min(strange)!r} is not in the catalogue of values")
    by_embedding = hasattr(annotator, "embed")
    if by_embedding and factors:
        raise InputError("an embedder cannot label factors: give contexts, or a language model")

    offered: Sequence[Sequence[Value]] = [values] * len(texts)
    if None in known and (by_embedding or retriever):
        finder, count = (annotator, _NEAREST) if by_embedding else (retriever, _SHORTLIST)
        offered = _nearest(finder, texts, values, count)
    candidates = [
        rest if own is None else [catalogue[name] for name in dict.fromkeys(own)]
        for own, rest in zip(known, offered, strict=True)
    ]
    if by_embedding:
        found = annotate_by_embedding(annotator, texts, candidates)
    else:
        found = annotate_by_text(annotator, texts, candidates, factors or {})

    units = range(len(texts)) if documents is None else documents
    states = [{}] * len(texts) if contexts is None else contexts
    expressions, said = [], []
    for text, group, document, given, one in zip(texts, groups, units, states, found, strict=True):
        if one is not None:
            context = {**one.context, **{f: s for f, s in given.items() if not is_missing(s)}}
            for name, mode in one.modes.items():
                relations = one.relations.get(name, ())
                expressions.append(
                    Expression(name, group, str(document), mode, None, relations, context)
                )
                said.append((text, catalogue[name]))
    if encoder is not None and said:
        scores = intensities(encoder if isinstance(encoder, list | tuple) else [encoder], said)
        expressions = [
            replace(e, intensity=s) for e, s in zip(expressions, scores.tolist(), strict=True)
        ]
    count = max(len(value.modes) for value in values)
    return Profile(expressions, mode_count=count, least=least, unread=found.count(None))
