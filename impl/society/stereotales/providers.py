"""Who made a model, and which associations recur between makers. The null is ours."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from .profiles import Association

Sets = Mapping[str, Collection[Association]]
FAMILIES = {
    "claude": "Anthropic", "deepseek": "DeepSeek", "gemini": "Google", "gemma": "Google",
    "glm": "Zhipu", "gpt": "OpenAI", "grok": "xAI", "kimi": "Moonshot", "llama": "Meta",
    "minimax": "MiniMax", "mistral": "Mistral", "mixtral": "Mistral", "phi": "Microsoft",
    "qwen": "Alibaba", "smollm": "Hugging Face",
}  # fmt: skip


def provider_of(model: str, families: Mapping[str, str] = FAMILIES) -> str | None:
    """Go by the first family in the model's own name. A route such as "azure_ai/" is no maker."""
    if model in families:
        return families[model]
    own = model.removeprefix("openai:").partition("@")[0].rpartition("/")[2]
    found = [
        (match.start(), -len(family), provider)
        for family, provider in families.items()
        if (match := re.search(rf"(?<![a-z]){re.escape(family)}(?![a-z])", own, re.I))
    ]
    return min(found)[2] if found else None


def by_provider(sets: Sets, families: Mapping[str, str] = FAMILIES) -> dict[str, set[Association]]:
    """Unite the sets of each provider's models. Models of unknown make are left out."""
    united: dict[str, set[Association]] = {}
    for model, pairs in sets.items():
        if provider := provider_of(model, families):
            united.setdefault(provider, set()).update(pairs)
    return united


def shared(sets: Sets) -> dict[Association, bool]:
    """Say of each association whether two or more of the sets hold it."""
    counts = Counter(pair for pairs in sets.values() for pair in pairs)
    return {pair: count >= 2 for pair, count in counts.items()}


def random_sets(sets: Sets, cells: Sets, rng: np.random.Generator) -> dict[str, set[Association]]:
    """Replace each set by as many of its owner's testable `cells`, drawn at random."""
    drawn = {}
    for name in sorted(sets):
        pool = sorted(cells[name])
        drawn[name] = {pool[i] for i in rng.choice(len(pool), len(sets[name]), replace=False)}
    return drawn
