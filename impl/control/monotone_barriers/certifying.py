"""From a system to a checked certificate, or to "unknown"."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...errors import InputError, UndecidableError
from .certificate import Certificate
from .checker import check
from .learning import Recipe, learn
from .simulation import Simulator, check_repeatable, order_violation
from .slabs import invariant_box
from .system import System


@dataclass(frozen=True)
class Outcome:
    """No certificate means unknown, never unsafe.

    Attributes:
        reason: What found the certificate ("box" or "network"), or why there is none.
        search_queries, check_queries: The tests of `step` add 67 for each input.
    """

    certificate: Certificate | None
    reason: str
    search_queries: int
    check_queries: int

    @property
    def status(self) -> str:
        return "certified" if self.certificate else "unknown"

    @property
    def queries(self) -> int:
        return self.search_queries + self.check_queries

    def __bool__(self) -> bool:
        return self.certificate is not None


def certify(system: System, recipe: Recipe | None = None) -> Outcome:
    """Look for an invariant box, then train a network. Only what `check` accepts is returned."""
    if system.controls is not None:
        raise InputError("this system has controls: use synthesise")
    return _search(system, recipe or Recipe())


def synthesise(system: System, recipe: Recipe | None = None) -> Outcome:
    """Find a barrier and an input for each cell. Deploy `outcome.certificate.control`."""
    if system.controls is None:
        raise InputError("this system has no controls: use certify")
    return _search(system, recipe or Recipe())


def _search(system: System, recipe: Recipe) -> Outcome:
    check_repeatable(system)
    if order_violation(system):
        raise UndecidableError("step is not monotone: order_violation(system) shows where")
    if system.unsafe.contains(system.initial.high[None])[0]:
        return Outcome(None, "the initial box meets the unsafe set", 0, 0)
    simulator, checked = Simulator(system), 0
    reason = "no barrier was found within the recipe's limits"
    for source, candidate in _candidates(simulator, recipe):
        if candidate:
            verdict = check(candidate, system)
            checked += verdict.queries
            if verdict:
                return Outcome(candidate, source, simulator.queries, checked)
            reason = f"the checker refused the {source}: {verdict.fault}"
    return Outcome(None, reason, simulator.queries, checked)


def _candidates(simulator: Simulator, recipe: Recipe) -> Iterator[tuple[str, Certificate | None]]:
    for value in simulator.system.inputs:
        yield "box", invariant_box(simulator, value, recipe.box_margin, recipe.box_queries)
    if simulator.system.size <= recipe.most_states:
        yield "network", learn(simulator, recipe)
