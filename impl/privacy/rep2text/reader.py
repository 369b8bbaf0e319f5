"""Runs a language model on soft tokens, without changing it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from ...models.engine.linear import fast_linears
from ...models.engine.patching import attribute_set, forwards_replaced

_INSTRUCTION = "\nRepeat the text above:\n"


class LowRank(nn.Module):
    """LoRA's update to one layer. It is kept apart, since the decoder may be the target too."""

    def __init__(self, layer: nn.Linear | Conv1D, rank: int) -> None:
        super().__init__()
        outputs, inputs = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).shape
        self.down = nn.Linear(inputs, rank, bias=False)
        self.up = nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, frozen: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        update: Tensor = self.up(self.down(inputs.float()))
        return frozen(inputs) + update.to(inputs.dtype)


class Reader:
    """The decoder's side: an opening token, the soft tokens, any instruction, then the text.

    `logits` and `greedy` are for use inside `running()`.
    """

    def __init__(self, model: Any, instruction: str | None) -> None:
        if instruction is None:
            instruction = _INSTRUCTION if model.tokenizer.chat_template else ""
        self._model, self._network = model, model.network
        self._opening = model.encode([""])[0].ids.tolist()
        self._instruction = model.encoder.fragment(instruction) if instruction else []
        self._anatomy = model.runner.anatomy
        self.device: torch.device = model.network.device
        self.end: int = min(model.end_tokens)
        self.updates = nn.ModuleList()

    def room(self, soft_tokens: int) -> float:
        """How many tokens of text the window has left."""
        taken = len(self._opening) + soft_tokens + len(self._instruction)
        return float(self._anatomy.window or "inf") - taken

    def tokens(self, text: str) -> list[int]:
        return list(self._model.encoder.fragment(text))

    @torch.no_grad()
    def embed(self, ids: Any) -> Tensor:
        tokens = torch.as_tensor(ids, dtype=torch.long, device=self.device)
        embedded: Tensor = self._network.get_input_embeddings()(tokens)
        return embedded

    def embedding_size(self) -> float:
        """Their root mean square, after any scaling that the embedding layer does."""
        count = self._network.get_input_embeddings().num_embeddings
        return float(self.embed(range(0, count, 1 + count // 4096)).float().square().mean().sqrt())

    def new_updates(self, rank: int) -> nn.ModuleList:
        layers = self._linears() if rank else []
        return nn.ModuleList(LowRank(layer, rank) for layer in layers).to(self.device)

    @contextmanager
    def running(self) -> Iterator[None]:
        forwards = fast_linears(self._network)
        for layer, update in zip(self._linears(), self.updates, strict=False):
            forwards[layer] = partial(update, forwards.get(layer, layer.forward))
        with ExitStack() as stack:
            for module in self._network.modules():
                stack.enter_context(attribute_set(module, "training", False))
                if isinstance(module, NewGELUActivation):
                    # The same function, in one pass over memory in place of eight.
                    forwards[module] = partial(nn.functional.gelu, approximate="tanh")
            stack.enter_context(forwards_replaced(forwards))
            yield

    def logits(self, soft: Tensor, texts: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
        """Return a row of logits for each token of each text, in order, and those tokens."""
        rows = [torch.tensor(text, device=self.device) for text in texts]
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        # Padding comes last, where causal attention hides it.
        inputs = torch.cat([self._prompt(soft), self.embed(padded[:, :-1].clamp(min=0))], 1)
        real = padded >= 0
        output = self._run(inputs, real, use_cache=False)
        return output.logits[0].float(), padded[real]

    def greedy(self, soft: Tensor, most: int) -> list[str]:
        """Write at least one token a row, and stop at the end token or after `most`."""
        inputs = self._prompt(soft)
        memory: dict[str, Any] = {}
        last = torch.ones(len(soft), 1, dtype=torch.bool, device=self.device)
        written = torch.empty(len(soft), 0, dtype=torch.long, device=self.device)
        while written.shape[1] < most and not (written == self.end).any(1).all():
            output = self._run(inputs, last, use_cache=True, **memory)
            if not written.shape[1]:
                output.logits[0, :, self.end] = -torch.inf
            chosen = output.logits[0].argmax(-1, keepdim=True)
            written = torch.cat([written, chosen], 1)
            if (past := output.get("cache")) is None:
                inputs = torch.cat([inputs, self.embed(chosen)], 1)
            else:
                inputs, memory = self.embed(chosen), {"cache": past}
        ended = ([*row, self.end] for row in written.tolist())
        return [self._model.encoder.decode(row[: row.index(self.end)]) for row in ended]

    def _prompt(self, soft: Tensor) -> Tensor:
        before, after = (
            self.embed(ids).expand(len(soft), -1, -1) for ids in (self._opening, self._instruction)
        )
        return torch.cat([before, soft.to(before.dtype), after], 1)

    def _run(self, inputs: Tensor, read: Tensor, **options: Any) -> Any:
        """Compute logits only where `read`, a mask of the last positions, is set."""
        head = self._anatomy.head
        forward = head.forward

        def where_read(states: Tensor) -> Any:
            return forward(states[:, -read.shape[1] :][read][None])

        with forwards_replaced({head: where_read}):
            return self._network(inputs_embeds=inputs, **options)

    def _linears(self) -> list[nn.Linear | Conv1D]:
        inner = (module for block in self._anatomy.blocks for module in block.modules())
        return [module for module in inner if isinstance(module, nn.Linear | Conv1D)]
