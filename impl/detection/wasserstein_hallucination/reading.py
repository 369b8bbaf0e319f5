"""Teacher-forced passes over responses: the state of each token, and its probability."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...checks import Floats
from ...errors import UnavailableError
from ...models.encoding import Encoded
from ...models.engine.capture import hidden_states
from ...models.engine.scoring import token_logprobs
from ...models.local import LocalModel
from ...models.placement import Placement
from ...models.types import Prompt


def forced(
    model: LocalModel, prompt: Prompt, responses: Sequence[str | tuple[int, ...]]
) -> list[Encoded]:
    """Append each response, as text or as this model's own tokens, to the prompt.

    The end token is left out, unless the response is empty and has nothing else to stand for it.
    """
    (context,) = model.encode([prompt], answer_now=False, room=1)
    texts = list(dict.fromkeys(r for r in responses if r and isinstance(r, str)))
    written = dict(zip(texts, model.encode([prompt] * len(texts), texts), strict=True))

    def extended(tokens: Sequence[int]) -> Encoded:
        body = [token for token in tokens if token not in model.end_tokens]
        if not body:
            if model.end_of_turn is None:
                raise UnavailableError(f"{model.name} has no end token for an empty response")
            body = [model.end_of_turn]
        ids = np.append(context.ids, body).astype(np.int32)
        return replace(context, ids=ids)

    return [
        (written[r] if r else extended(())) if isinstance(r, str) else extended(r)
        for r in responses
    ]


def response_states(model: LocalModel, items: Sequence[Encoded], layer: int) -> list[Floats]:
    """Return the state at each response token, where that token is the input.

    Equal responses to a prompt share one array, so that no rounding tells them apart.
    """
    runner = model.runner
    placement = Placement(runner, [model.edits])
    distinct = {(e.prompt_length, e.content): e for e in items}
    jobs = [placement.job(e, range(e.prompt_length, len(e.ids))) for e in distinct.values()]
    keys = list(distinct)
    states = {
        keys[job]: found[0].astype(np.float64)
        for batch in hidden_states(runner, jobs, [layer], placement.variants[0])
        for job, found in batch
    }
    return [states[e.prompt_length, e.content] for e in items]


def surprisals(model: LocalModel, items: Sequence[Encoded]) -> Floats:
    """Return each response's mean negative log-probability per token."""
    runner = model.runner
    placement = Placement(runner, [model.edits])
    jobs = [placement.job(e, range(e.prompt_length - 1, len(e.ids) - 1)) for e in items]
    targets = [e.ids[e.prompt_length :].astype(np.int64) for e in items]
    means = np.empty(len(items))
    for batch in token_logprobs(runner, jobs, targets, placement.variants):
        for job, (logprobs,) in batch:
            means[job] = -logprobs.mean()
    return means
