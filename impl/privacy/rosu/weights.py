"""Many parameters, of any types and devices, seen as one vector."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ...errors import InputError


class Weights:
    """The trainable ones among `parameters`. Vectors over them are float32 or wider."""

    def __init__(self, parameters: Iterable[Tensor], seed: int = 0) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        if not self.parameters:
            raise InputError("there is no parameter to train: all are frozen")
        types = {parameter.dtype for parameter in self.parameters}
        if any(kind.is_complex for kind in types):
            raise InputError("complex parameters are not supported")
        self._type = torch.float64 if torch.float64 in types else torch.float32
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self._seed = seed
        # By position, for those that a loss has reached: their gradient's sparse dimensions.
        self._reached: dict[int, int] = {}

    def gradient(self, loss: Tensor) -> Tensor:
        found = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        device, parts = self.parameters[0].device, []
        for index, part in enumerate(found):
            if part is None:
                parts.append(torch.zeros(self._sizes[index], dtype=self._type, device=device))
                continue
            self._reached[index] = part.sparse_dim() if part.is_sparse else 0
            parts.append(part.to_dense().reshape(-1).to(device, self._type))
        if not self._reached:
            raise InputError("the loss depends on none of the optimiser's parameters")
        return torch.cat(parts)

    def set_gradient(self, vector: Tensor) -> None:
        """An unused parameter gets None, so that decay and momentum pass it by."""
        for index, (parameter, part) in enumerate(self._parts(vector)):
            parameter.grad = None
            if (sparse := self._reached.get(index)) is not None:
                # Laid out like the parameter, which fused optimisers take for granted.
                dense = torch.empty_like(parameter).copy_(part)
                parameter.grad = dense.to_sparse(sparse) if sparse else dense

    def move(self, direction: Tensor, distances: Sequence[float]) -> None:
        """Add `direction`, scaled for each parameter by its distance."""
        with torch.no_grad():
            for (parameter, part), distance in zip(self._parts(direction), distances, strict=True):
                if parameter.element_size() >= 4:
                    parameter.add_(part.to(parameter), alpha=distance)
                else:
                    exact = parameter.float() + distance * part.to(parameter.device)
                    parameter.copy_(self._rounded_at_random(exact, parameter.dtype))

    @contextmanager
    def moved(self, direction: Tensor, distance: float) -> Iterator[None]:
        """Afterwards the weights come back from a copy, since subtracting would leave rounding."""
        copies = [parameter.detach().clone() for parameter in self.parameters]
        try:
            self.move(direction, [distance] * len(copies))
            yield
        finally:
            with torch.no_grad():
                for parameter, copy in zip(self.parameters, copies, strict=True):
                    parameter.copy_(copy)

    def _parts(self, vector: Tensor) -> list[tuple[Tensor, Tensor]]:
        pairs = zip(self.parameters, vector.split_with_sizes(self._sizes), strict=True)
        return [(parameter, part.view(parameter.shape)) for parameter, part in pairs]

    def _rounded_at_random(self, exact: Tensor, kind: torch.dtype) -> Tensor:
        """Right on average. In half precision, the nearest value to a small move is no move."""
        near = exact.to(kind)
        error = exact - near
        far = near.nextafter(torch.full_like(near, torch.inf).copysign(error.to(kind)))
        self._seed += 1
        generator = torch.Generator(exact.device).manual_seed(self._seed)
        draws = torch.rand(exact.shape, generator=generator, device=exact.device)
        return torch.where(draws * (far.float() - near).abs() < error.abs(), far, near)
