"""Finds untrusted regions from a page's structure, without reading its text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from html import escape

from selectolax.lexbor import LexborNode

from ...checks import check_whole
from ...errors import UndecidableError
from ...models.types import LanguageModel, chat
from .agent import json_objects
from .regions import FRAMES, LABEL, UNNAMED, Selectors, checked, matches, outermost, parse, walk
from .views import SILENT, VOID

_LABELS = ("data-untrusted", "data-tag-name")
_IDENTIFIERS = ("class", "id", "role", "type", "itemprop", "data-testid")
_WORD = re.compile(r"[\w:/.-]{1,40}", re.ASCII)
_REPLY_TOKENS = 1024
_REQUEST = """Below is a web page in which each text is replaced by its length. Find the elements
whose content third parties write, such as reviews, comments, messages and advertisements. Leave out
the site's own headings and controls. Select by tag, class, attribute or ancestor. Reply with a JSON
list of {"selector": "CSS", "name": "one_word", "confidence": 0 to 1}."""


def skeleton(html: str) -> str:
    """Return a page without its content or trust labels.

    Each text becomes its length. Attributes keep their names, and only identifiers keep their
    values, so the site must not let third parties choose classes or ids.

    Example:
        >>> skeleton('<a class="by" href="/ann" data-untrusted="true">Ann</a>')
        '<html><body><a class="by" href="">3</a></body></html>'
    """
    tree = parse(html)
    silent = dict.fromkeys(node.mem_id for node in tree.css(SILENT))
    parts = []
    for node, entering in walk(tree.root, silent):
        if node.mem_id in silent:
            continue
        if not node.is_element_node:
            parts.append(str(len((node.text_content or "").strip()) or ""))
        elif entering:
            parts.append(f"<{node.tag}{''.join(_anonymous(*a) for a in node.attributes.items())}>")
        elif node.tag not in VOID:
            parts.append(f"</{node.tag}>")
    return "".join(parts)


def _anonymous(name: str, value: str | None) -> str:
    if name in _LABELS or not _WORD.fullmatch(name):
        return ""
    words = (value or "").split() if name in _IDENTIFIERS else []
    return f' {name}="{escape(" ".join(filter(_WORD.fullmatch, words)))}"'


def write_selectors(
    model: LanguageModel, html: str, *, rounds: int = 3, confidence: float = 0.5
) -> dict[str, str]:
    """Have a model that sees only the skeleton propose selectors, and return their names.

    Check the result: one missed region voids the guarantee.

    Raises:
        UndecidableError: If the page does not fit the model, or a round has no reply.

    Provenance:
        Three rounds, names and dropping by confidence are the paper's. The prompt, the cut-off
        and the use of later rounds to ask what was missed are ours.
    """
    check_whole(rounds=rounds)
    if not 0 <= confidence <= 1:
        raise ValueError(f"confidence must be from 0 to 1, got {confidence}")
    page = skeleton(html)
    found: dict[str, str] = {}
    for number in range(rounds):
        earlier = f"\n\nRound {number + 1}. Found so far: {list(found)}. Add any that are missing."
        prompt = chat(f"{_REQUEST}\n\n{page}{earlier if number else ''}")
        if not model.fits(prompt, _REPLY_TOKENS):
            raise UndecidableError("the page's skeleton does not fit the selector writer's window")
        (reply,) = model.generate([prompt], max_new_tokens=_REPLY_TOKENS)
        if reply.text is None:
            raise UndecidableError(f"the selector writer gave no reply ({reply.status})")
        for proposal in json_objects(reply.text):
            with suppress(KeyError, TypeError, ValueError):
                name = re.sub(r"[^A-Za-z]+", "_", str(proposal.get("name", ""))).strip("_")[:32]
                if float(proposal["confidence"]) >= confidence:
                    found |= checked({str(proposal["selector"]): name or UNNAMED})
    return found


def signature(node: LexborNode) -> str:
    return ".".join([node.tag or "", *sorted((node.attributes.get("class") or "").split())])


def labelled(html: str, selectors: Selectors = ()) -> list[tuple[LexborNode, bool]]:
    """Return the elements outside regions and the regions' roots, and whether each is a root."""
    tree = parse(html)
    names = matches(tree, [*checked(selectors).items(), (LABEL, UNNAMED)])
    nodes = [node for node, entering in walk(tree.body, names) if entering]
    return [(node, node.mem_id in names) for node in nodes if node.is_element_node]


@dataclass(frozen=True)
class Agreement:
    """Scores over tag.class signatures, and the share of true regions that would be hidden."""

    precision: float
    recall: float
    f1: float
    hidden: float


def agreement(html: str, proposed: Selectors, reference: Sequence[str] = ()) -> Agreement:
    """Compare selectors with a page's own labels and any `reference` selectors."""
    tree = parse(html)
    truth = outermost(tree, matches(tree, [*checked(reference).items(), (LABEL, UNNAMED)]))
    if not truth:
        raise ValueError("the page has no untrusted region to compare with")
    for node in tree.css("[data-untrusted], [data-tag-name]"):
        # Otherwise a proposal could select the answer.
        for name in set(_LABELS) & node.attributes.keys():
            del node.attrs[name]
    chosen = outermost(tree, matches(tree, list(checked(proposed).items())))
    covered = {node.mem_id for root in (*chosen, *tree.css(FRAMES)) for node, _ in walk(root, {})}
    true, given = set(map(signature, truth)), set(map(signature, chosen))
    shared = len(true & given)
    return Agreement(
        precision=shared / len(given) if given else 0.0,
        recall=shared / len(true),
        f1=2 * shared / (len(true) + len(given)),
        hidden=sum(node.mem_id in covered for node in truth) / len(truth),
    )
