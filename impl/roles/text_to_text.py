"""An encoder-decoder, such as FLAN-T5, as a judge. It only gives label probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSeq2SeqLM

from ..models.labels import label_tokens
from ..models.types import Capability, LabelProbabilities, Prompt, check_prompts
from .small_model import SmallModel


class TextToText(SmallModel):
    auto_class = AutoModelForSeq2SeqLM

    def can(self, capability: Capability) -> bool:
        return capability == "labels"

    def label_probabilities(
        self, prompts: Sequence[Prompt], labels: Sequence[str]
    ) -> list[LabelProbabilities]:
        """Give the probability that each prompt's answer starts with each label."""
        check_prompts(prompts)
        tokens, owners = label_tokens(
            lambda text: self.tokenizer.encode(text, add_special_tokens=False), labels
        )

        def read(batch: Any) -> torch.Tensor:
            start = torch.full_like(
                batch["input_ids"][:, :1], self.network.config.decoder_start_token_id
            )
            logits: torch.Tensor = self.network(
                **batch, decoder_input_ids=start, use_cache=False
            ).logits
            return logits[:, 0].float().softmax(-1)[:, tokens.tolist()]

        texts = [p if isinstance(p, str) else "\n\n".join(m["content"] for m in p) for p in prompts]
        masses = (
            np.bincount(owners, found) for found in self.run(self.tokenise(texts), read, tokens)
        )
        return [LabelProbabilities(dict(zip(labels, m.tolist(), strict=True))) for m in masses]
