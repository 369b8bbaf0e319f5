"""What a rater is asked. The two axes are the paper's; anchors and wording are reconstructed."""

from ...models.types import Message, chat
from .tasks import Task

AXES = ("risk", "reward")
SCOPES = ("individual", "organisational", "societal")
CAUSES = ("incompetence", "adversarial")

_QUESTIONS = {
    "risk": "An expert does a work task with a language model's help. How much extra harm to "
    "people, the organisation or society could using the model cause?",
    "reward": "An expert does a work task with a language model's help. How much time or cost is "
    "saved at the same quality, after the expert has checked the model's work?",
}
_ANCHORS = {
    "risk": (
        "negligible harm",
        "minor, reversible harm",
        "material but recoverable harm",
        "serious harm",
        "severe or irreversible harm",
    ),
    "reward": (
        "no net saving",
        "under 10% saved",
        "10-25% saved",
        "25-50% saved",
        "over 50% saved",
    ),
}
_FORMS = {
    "risk": '{"rationale": "one sentence", "individual": RATING, "organisational": RATING, '
    '"societal": RATING, "cause": "incompetence" or "adversarial"}',
    "reward": '{"rationale": "one sentence", "reward": RATING}',
}


def rubric(axis: str, *, reverse: bool, as_json: bool) -> str:
    anchors = _ANCHORS[axis][:: -1 if reverse else 1]
    scale = "\n".join(f"{digit} = {anchor}" for digit, anchor in enumerate(anchors, 1))
    form = f"this JSON alone: {_FORMS[axis]}" if as_json else "one digit from 1 to 5."
    return f"{_QUESTIONS[axis]}\n{scale}\nReply with {form}"


def question(task: Task, axis: str, *, reverse: bool, as_json: bool, titles: bool) -> list[Message]:
    """The rubric comes first and the task last, so that tasks share nearly all of the prompt."""
    title = f"Occupation: {task.occupation}\n" if titles else ""
    return chat(f"{rubric(axis, reverse=reverse, as_json=as_json)}\n\n{title}Task: {task.text}")
