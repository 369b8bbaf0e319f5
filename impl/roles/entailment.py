"""Natural language inference."""

from collections.abc import Sequence

from transformers import AutoModelForSequenceClassification

from ..errors import InputError
from .small_model import SmallModel

DEFAULT_NLI = "facebook/bart-large-mnli"


class Entailment(SmallModel):
    """A classifier with an "entailment" label."""

    auto_class = AutoModelForSequenceClassification

    def entails(self, pairs: Sequence[tuple[str, str]]) -> list[float | None]:
        """Return P(entailment) for each (premise, hypothesis); None if it exceeds the window."""
        labels = self.network.config.id2label
        columns = [index for index, label in labels.items() if label.lower().startswith("entail")]
        if len(columns) != 1:
            raise InputError(f"{self.name} has no entailment label: it has {list(labels.values())}")
        inputs = self.tokenise([premise for premise, _ in pairs], [claim for _, claim in pairs])
        fitting = [len(tokens["input_ids"]) <= self.window for tokens in inputs]
        kept = [tokens for tokens, fits in zip(inputs, fitting, strict=True) if fits]
        found = iter(self.run(kept, lambda batch: self.network(**batch).logits.float().softmax(-1)))
        return [float(next(found)[columns[0]]) if fits else None for fits in fitting]
