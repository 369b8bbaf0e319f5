"""The frozen network whose shallow and deep features define the regions."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...digests import digest
from ...errors import InputError, first_line
from ...provenance import local_description

DEFAULT_EXTRACTOR = "microsoft/resnet-18"
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _BothReadError(Exception):
    """Ends a forward pass, since the layers above the two are of no use."""


class Extractor:
    """A frozen copy of `network`, which is fed RGB images scaled by `mean` and `std`.

    `layers` names its shallow and its deep submodule. Without it, the network must return
    feature maps, and the first two are used.
    """

    def __init__(
        self,
        network: nn.Module,
        layers: Sequence[str] = (),
        *,
        mean: Sequence[float] = _IMAGENET_MEAN,
        std: Sequence[float] = _IMAGENET_STD,
    ) -> None:
        self.network = deepcopy(network).float().eval().requires_grad_(False)
        modules = dict(self.network.named_modules())
        if layers and not (len(layers) == len(set(layers) & set(modules)) == 2):
            known = ", ".join(name for name, _ in network.named_children())
            raise InputError(f"layers must name two different submodules, such as {known}")
        self._layers = tuple(layers)
        self._read: dict[str, Any] = {}
        for name in layers:
            modules[name].register_forward_hook(partial(self._keep, name))
        weights = [value.cpu().numpy() for value in self.network.state_dict().values()]
        self.fingerprint = digest(weights, repr(network), layers, mean, std)
        self.device = next(self.network.parameters(), torch.empty(0)).device
        self._mean, self._std = torch.tensor([mean, std], device=self.device)[..., None, None]
        for module in modules.values():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.contiguous(memory_format=torch.channels_last)
        self.name = type(network).__name__
        self.usage: Counter[str] = Counter()
        self.notes: set[str] = set()

    @classmethod
    def load(
        cls, spec: str = DEFAULT_EXTRACTOR, *_: Any, device: str | None = None, **__: Any
    ) -> "Extractor":
        """Read the first two stages of a transformers backbone, from a hub id or a folder."""
        import transformers

        from ...models.checkpoint import choose_device, locate

        folder, place = locate(spec), choose_device(device)
        verbosity = transformers.logging.get_verbosity()
        # The classifier goes unused, which transformers would report at length.
        transformers.logging.set_verbosity_error()
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            if type(config) not in transformers.MODEL_FOR_BACKBONE_MAPPING:
                raise ValueError(f"transformers has no backbone for {config.model_type}")
            backbone: Any = transformers.MODEL_FOR_BACKBONE_MAPPING[type(config)]
            network, info = backbone.from_pretrained(
                folder, out_indices=[1, 2], use_safetensors=True, output_loading_info=True
            )
            # Some backbones add a norm to each output, which a classifier's checkpoint lacks.
            if absent := [key for key in info["missing_keys"] if "hidden_states_norms" not in key]:
                raise ValueError(f"the checkpoint lacks weights, such as {min(absent)}")
            file = folder / "preprocessor_config.json"
            scaling = json.loads(file.read_bytes()) if file.exists() else {}
        except Exception as error:  # The loaders raise many unrelated types for a damaged file.
            raise InputError(f"cannot load the extractor {spec}: {first_line(error)}") from None
        finally:
            transformers.logging.set_verbosity(verbosity)
        extractor = cls(
            network.to(place),
            ("encoder.stages.0", "encoder.stages.1") if config.model_type == "resnet" else (),
            mean=scaling.get("image_mean", _IMAGENET_MEAN),
            std=scaling.get("image_std", _IMAGENET_STD),
        )
        extractor.name = spec
        return extractor

    def describe(self) -> dict[str, Any]:
        return local_description(self.name, self.fingerprint, torch.float32, self.device)

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Both maps on the shallow one's grid, each as (images, height, width, features)."""
        maps = self._maps((images - self._mean) / self._std)
        if len(maps) < 2 or not all(isinstance(one, Tensor) and one.ndim == 4 for one in maps):
            raise InputError(
                "the extractor must give two maps of (images, features, height, width): "
                "name them with Extractor(network, layers=(shallow, deep))"
            )
        shallow, deep = maps
        deep = functional.interpolate(deep, shallow.shape[2:], mode="bilinear")
        return [shallow.permute(0, 2, 3, 1), deep.permute(0, 2, 3, 1)]

    def _maps(self, images: Tensor) -> list[Any]:
        if not self._layers:
            output = self.network(images)
            output = getattr(output, "feature_maps", output)
            return list(output[:2]) if isinstance(output, list | tuple) else []
        with suppress(_BothReadError):
            self.network(images)
        return [self._read.pop(name, None) for name in self._layers]

    def _keep(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        # The next layer may work in place.
        self._read[name] = output.clone() if isinstance(output, Tensor) else output
        if len(self._read) == 2:
            raise _BothReadError
