"""One call of a claim's test: fresh arguments in, a verdict out."""

import random
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np
import pytest

from .evidence import Evidence, PreconditionError
from .plugin import CallArgument
from .records import Row, Verdict
from .verdicts import decide
from .wording import one_line


class Trial:
    """The real call or the control call.

    Attributes:
        error: What the test raised, if anything.
    """

    def __init__(self, row: Row, groups: Mapping[str, str], seed: int, *, control: bool) -> None:
        self.evidence = Evidence(groups)
        self.error: BaseException | None = None
        self._theorem, self._control = row["kind"] == "theorem", control
        # Not the model's name, so that two models meet the same draws and can be paired.
        self._seed = zlib.crc32(ascii((seed, row["id"], row["variant"])).encode())

    def run(self, item: pytest.Function, call: Callable[[], object]) -> None:
        arguments = {
            "evidence": self.evidence,
            "control": self._control,
            "rng": np.random.default_rng(self._seed),
        }
        given = dict(item.funcargs)
        item.funcargs |= {
            k: v for k, v in arguments.items() if isinstance(given.get(k), CallArgument)
        }
        # Global generators too, or a test that uses them would depend on what ran before it.
        random.seed(self._seed)
        np.random.seed(self._seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(self._seed)
        try:
            with self._counting_examples(item.obj):
                call()
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            self.error = error
        finally:
            item.funcargs |= given

    def verdict(self) -> tuple[Verdict, str]:
        if self.error is None:
            verdict, reason = decide(list(self.evidence.metrics.values()))
            if self.evidence.doubts and verdict in ("supported", "inconclusive"):
                return verdict_for(PreconditionError("; ".join(self.evidence.doubts)))
            return verdict, reason
        if self._theorem and _is_assertion(self.error):
            if not self.evidence.metrics.get("counterexamples", {"value": 0})["value"]:
                self.evidence.count_case(held=False)
            detail = " ".join([str(self.error), *getattr(self.error, "__notes__", [])])
            return "refuted", one_line(f"a counterexample was found: {detail}")[:500]
        return verdict_for(self.error)

    @contextmanager
    def _counting_examples(self, test: Any) -> Iterator[None]:
        """Seed a Hypothesis property, and count each passing example of a theorem as a case."""
        if not hasattr(test, "hypothesis"):
            yield
            return
        from hypothesis import seed

        seed(self._seed)(getattr(test, "__func__", test))
        self.evidence.pool_examples()
        inner = test.hypothesis.inner_test

        def cases() -> int:
            return sum(m["n"] for m in self.evidence.metrics.values() if m["estimator"] == "cases")

        @wraps(inner)
        def counted(*arguments: Any, **keywords: Any) -> None:
            before = cases()
            inner(*arguments, **keywords)
            if self._theorem and cases() == before:
                self.evidence.count_case(held=True)

        test.hypothesis.inner_test = counted
        try:
            yield
        finally:
            test.hypothesis.inner_test = inner


def verdict_for(error: BaseException) -> tuple[Verdict, str]:
    """Interpret what a test or its fixtures raised."""
    outcome = getattr(error, "claim_outcome", None)
    if outcome == "not_run" or isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        return "not_run", one_line(str(error)) or "skipped"
    if outcome == "inconclusive":
        return "inconclusive", one_line(f"a precondition failed: {error}")
    prefix = "" if outcome == "stop" else f"{type(error).__name__}: "
    return "error", one_line(f"{prefix}{error}")[:1000]


def _is_assertion(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_assertion, error.exceptions))
    failed = isinstance(error, pytest.fail.Exception) and not isinstance(
        error, pytest.xfail.Exception
    )
    return failed or isinstance(error, AssertionError)
