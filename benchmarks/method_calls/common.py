"""The record of a timed call, and the models and inputs that several of them use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from paperclaims import load_model
from paperclaims.fixtures.testbeds.attn_disrupt import coarsened
from paperclaims.fixtures.testbeds.rep2text import case_note
from paperclaims.impl.models.vision import load_vlm
from paperclaims.impl.roles.embedder import DEFAULT_EMBEDDER, Embedder
from paperclaims.impl.training import forward

SEED = 101


@dataclass(frozen=True)
class Method:
    call: str
    size: int
    unit: str
    build: Callable[[int], Callable[[], object]]


def timed(call, size, unit):
    return partial(Method, call, size, unit)


@cache
def loaded(load, spec):
    return load(spec, cache=False)


def language_model():
    # Tuners keep frozen layers' states in memory, so the warm-up would do the timed call's work.
    forward._shared_states.clear()
    return loaded(load_model, "HuggingFaceTB/SmolLM2-135M-Instruct")


def vision_model():
    """SmolVLM on a canvas of 128 pixels."""
    return loaded(_coarse_vlm, "HuggingFaceTB/SmolVLM-256M-Instruct")


def _coarse_vlm(spec, cache):
    return coarsened(load_vlm(spec, cache), 4)


def embedder():
    return loaded(Embedder, DEFAULT_EMBEDDER)


def texts(count, words=12, start=0):
    """Distinct texts, which share no long prefix."""
    return [
        " ".join([f"{number}.", *case_note(number).split()[:words]])
        for number in range(start, start + count)
    ]
