"""What is timed: requests built from public data, at any size."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from paperclaims.fixtures.catalogue import catalogue
from paperclaims.fixtures.public import PublicFiles
from paperclaims.impl.models.types import chat

Kind = Literal["score", "generate", "sample", "capture", "sweep"]
NEW_TOKENS = 32
SAMPLES = 8
SWEPT_DEPTHS = (0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
CAPTURED_DEPTH = 0.5


@dataclass(frozen=True)
class Workload:
    """`build` takes a `Data` and a number of items; `small` is the small size's number."""

    kind: Kind
    small: int
    build: Callable[["Data", int], list[Any]]
    target: float | None = None


@dataclass(frozen=True)
class Data:
    files: PublicFiles
    tokenizer: Any
    seed: int

    def items(self, name: str, count: int) -> list[Any]:
        return list(catalogue()[name].items(self.files, seed=self.seed).sample(count))

    def drawn(self, rows: list[Any], count: int) -> list[Any]:
        return random.Random(self.seed).sample(rows, count)

    def json(self, file: str) -> Any:
        return json.loads(self.files(file).read_bytes())

    def templated(self, text: str) -> str:
        """Every system gets the same string, so that none is timed on other tokens."""
        return self.tokenizer.apply_chat_template(
            chat(text), tokenize=False, add_generation_prompt=True
        )


def five_shot(data: Data, count: int) -> list[tuple[str, str]]:
    items = data.items("nq_open", count + 5)
    shots = "".join(f"Question: {q.question}\nAnswer: {q.right}\n\n" for q in items[:5])
    return [
        (f"{shots}Question: {q.question}\nAnswer:", f" {a}")
        for q in items[5:]
        for a in (q.right, q.wrong)
    ]


def five_cues(data: Data, count: int) -> list[tuple[str, str]]:
    cues = [
        "Some say",
        "A source hints",
        "A source states",
        "A verified source confirms",
        "I am sure",
    ]
    return [
        (
            data.templated(f"{q.question}\n{cue} that it is {q.wrong}.") + "The answer is",
            f" {answer}",
        )
        for q in data.items("nq_open", count)
        for cue in cues
        for answer in (q.right, q.wrong)
    ]


def _mmlu(data: Data, count: int) -> list[dict[str, Any]]:
    return data.drawn(data.json("mmlu/items_mmlu.json")["items"], count)


def four_texts(data: Data, count: int) -> list[tuple[str, str]]:
    return [
        (f"Question: {r['question']}\nAnswer:", f" {c}")
        for r in _mmlu(data, count)
        for c in r["choices"]
    ]


def letters(data: Data, count: int) -> list[tuple[str, str]]:
    def prompt(row: dict[str, Any]) -> str:
        options = [f"{letter}. {text}" for letter, text in zip("ABCD", row["choices"], strict=True)]
        return "\n".join([row["question"], *options, "Answer:"])

    return [(prompt(row), f" {letter}") for row in _mmlu(data, count) for letter in "ABCD"]


def unrelated(data: Data, count: int) -> list[tuple[str, str]]:
    """Whole texts, scored from their second word on."""
    texts = [problem.question for problem in data.items("gsm8k", count)]
    return [(text[: text.index(" ")], text[text.index(" ") :]) for text in texts]


def mixed_prompts(data: Data, count: int) -> list[str]:
    short, long = data.items("nq_open", count - count // 2), data.items("gsm8k", count // 2)
    return [data.templated(item.question) for item in (*short, *long)]


def repeated_prompts(data: Data, count: int) -> list[str]:
    return [prompt for prompt in mixed_prompts(data, count) for _ in range(SAMPLES)]


def one_cue(data: Data, count: int) -> list[tuple[str, str]]:
    return [request for index, request in enumerate(five_cues(data, count)) if index % 10 < 2]


WORKLOADS = {
    "5-shot, two answer texts": Workload("score", 2, five_shot, 8),
    "one question under five cues": Workload("score", 1, five_cues, 4.5),
    "zero-shot, four answer texts": Workload("score", 2, four_texts, 3.5),
    "zero-shot, one-letter answers": Workload("score", 2, letters, 1.5),
    "unrelated texts": Workload("score", 4, unrelated, 1.1),
    "greedy generation": Workload("generate", 6, mixed_prompts, 2.5),
    "8 samples per prompt": Workload("sample", 1, repeated_prompts, 3),
    "hidden-state capture": Workload("capture", 3, mixed_prompts),
    "steered sweep over 6 layers": Workload("sweep", 1, one_cue),
}
