"""The three contenders, with one method per kind of workload. All run in float32, uncached."""

from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import CAPTURED_DEPTH, NEW_TOKENS, SWEPT_DEPTHS

from paperclaims import load_model
from paperclaims.impl.models.edits import Add

Requests = list[tuple[str, str]]


def steering_vector(width: int) -> Any:
    return np.random.default_rng(0).standard_normal(width).astype(np.float32)


class Ours:
    def __init__(self, spec: str) -> None:
        self.model = load_model(spec, cache=False, device="cpu")
        self.operations = 0
        linears = self.model.runner._linears
        for layer, forward in linears.items():
            linears[layer] = self._counting(forward, layer.weight.numel())

    def _counting(self, forward: Any, weights: int) -> Any:
        def counted(inputs: torch.Tensor) -> torch.Tensor:
            self.operations += 2 * weights * inputs.numel() // inputs.shape[-1]
            return forward(inputs)

        return counted

    def score(self, requests: Requests, batch: int) -> list[float]:
        return [score.logprob for score in self.model.score(requests)]

    def generate(self, prompts: list[str], batch: int, temperature: float = 0) -> list[str]:
        replies = self.model.generate(prompts, max_new_tokens=NEW_TOKENS, temperature=temperature)
        return [reply.text for reply in replies]

    def sample(self, prompts: list[str], batch: int) -> list[str]:
        return self.generate(prompts, batch, temperature=1)

    def capture(self, prompts: list[str], batch: int) -> list[Any]:
        return self.model.hidden_states(prompts, [CAPTURED_DEPTH])[:, 0].tolist()

    def sweep(self, requests: Requests, batch: int) -> list[list[float]]:
        variants = [[Add(depth, steering_vector(self.model.width))] for depth in SWEPT_DEPTHS]
        return [
            [score.logprob for score in scores] for scores in self.model.sweep(requests, variants)
        ]


class LmEval:
    """It has no way to capture states, and steers only by loading a model per vector."""

    def __init__(self, spec: str) -> None:
        from lm_eval.models.huggingface import HFLM

        self.model = HFLM(spec, device="cpu", dtype="float32")

    def _run(self, kind: str, arguments: list[tuple[Any, Any]], batch: int) -> list[Any]:
        from lm_eval.api.instance import Instance

        self.model.batch_size_per_gpu = batch
        instances = [Instance(kind, {}, pair, index) for index, pair in enumerate(arguments)]
        return getattr(self.model, kind)(instances, disable_tqdm=True)

    def score(self, requests: Requests, batch: int) -> list[float]:
        return [logprob for logprob, _ in self._run("loglikelihood", requests, batch)]

    def generate(self, prompts: list[str], batch: int, **sampling: Any) -> list[str]:
        settings = {"max_gen_toks": NEW_TOKENS, "until": [], "do_sample": False} | sampling
        return self._run("generate_until", [(prompt, settings) for prompt in prompts], batch)

    def sample(self, prompts: list[str], batch: int) -> list[str]:
        return self.generate(prompts, batch, do_sample=True, temperature=1.0, top_k=0)


class Plain:
    """Length-sorted padded batches through transformers, as a careful script would do it."""

    def __init__(self, spec: str) -> None:
        self.network = AutoModelForCausalLM.from_pretrained(spec, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(spec)
        self.blocks = self.network.get_decoder().layers

    def _batched(self, texts: list[str], batch: int, side: str, run: Any) -> list[Any]:
        order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
        results = {}
        for start in range(0, len(order), batch):
            members = order[start : start + batch]
            inputs = self.tokenizer(
                [texts[i] for i in members], padding=True, padding_side=side, return_tensors="pt"
            )
            with torch.inference_mode():
                results |= dict(zip(members, run(members, inputs), strict=True))
        return [results[index] for index in range(len(texts))]

    def score(self, requests: Requests, batch: int) -> list[float]:
        def run(members: list[int], inputs: Any) -> Any:
            starts = [len(self.tokenizer(requests[index][0]).input_ids) for index in members]
            kept = inputs.input_ids.shape[1] - min(starts) + 1
            logits = self.network(**inputs, logits_to_keep=kept, use_cache=False).logits
            for row, (start, end) in enumerate(
                zip(starts, inputs.attention_mask.sum(1), strict=True)
            ):
                rows = logits[row, start - min(starts) : end - min(starts)].log_softmax(-1)
                yield rows.gather(1, inputs.input_ids[row, start:end, None]).sum().item()

        return self._batched(["".join(request) for request in requests], batch, "right", run)

    def generate(self, prompts: list[str], batch: int, **sampling: Any) -> list[str]:
        def run(_: list[int], inputs: Any) -> list[str]:
            tokens = self.network.generate(**inputs, max_new_tokens=NEW_TOKENS, **sampling)
            return self.tokenizer.batch_decode(
                tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
            )

        return self._batched(prompts, batch, "left", run)

    def sample(self, prompts: list[str], batch: int) -> list[str]:
        return self.generate(prompts, batch, do_sample=True, temperature=1.0, top_k=0)

    def capture(self, prompts: list[str], batch: int) -> list[Any]:
        def run(members: list[int], inputs: Any) -> list[Any]:
            states = self.network.get_decoder()(
                **inputs, output_hidden_states=True, use_cache=False
            ).hidden_states
            layer = states[1 + round(CAPTURED_DEPTH * (len(self.blocks) - 1))]
            return layer[range(len(members)), inputs.attention_mask.sum(1) - 1].tolist()

        return self._batched(prompts, batch, "right", run)

    def sweep(self, requests: Requests, batch: int) -> list[list[float]]:
        vector, results = torch.from_numpy(steering_vector(self.network.config.hidden_size)), []
        for depth in SWEPT_DEPTHS:
            block = self.blocks[round(depth * (len(self.blocks) - 1))]
            with block.register_forward_hook(lambda _, __, states: states + vector):
                results.append(self.score(requests, batch))
        return results


SYSTEMS = {"ours": Ours, "lm-eval": LmEval, "plain": Plain}
