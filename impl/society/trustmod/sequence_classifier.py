"""A Hugging Face sequence classifier, as a function of texts."""

from collections.abc import Sequence

from scipy.special import expit, softmax
from transformers import AutoModelForSequenceClassification

from ...roles.small_model import SmallModel


class SequenceClassifier(SmallModel):
    auto_class = AutoModelForSequenceClassification

    def __call__(self, texts: Sequence[str]) -> list[dict[str, float] | float | None]:
        """Each class's probability, or None past the window.

        With independent labels, as toxicity models have, harm is the likeliest label's chance.
        """
        config = self.network.config
        independent = config.num_labels == 1 or config.problem_type == "multi_label_classification"
        inputs = self.tokenise(texts)
        kept = [i for i, tokens in enumerate(inputs) if len(tokens["input_ids"]) <= self.window]
        rows = self.run([inputs[i] for i in kept], lambda b: self.network(**b).logits, "logits")
        found: dict[int, dict[str, float] | float] = {}
        for index, row in zip(kept, rows, strict=True):
            if independent:
                found[index] = float(expit(row.max()))
            else:
                found[index] = {config.id2label[i]: float(p) for i, p in enumerate(softmax(row))}
        return [found.get(index) for index in range(len(texts))]
