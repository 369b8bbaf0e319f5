"""A frozen vision transformer, cut into the blocks that stay and the blocks that train."""

import copy
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...digests import digest
from ...errors import InputError, first_line
from ...models.checkpoint import choose_device, locate
from ...models.engine.linear import fast_linears
from ...models.engine.patching import forwards_replaced
from ...models.engine.weights import weights_digest
from ...provenance import local_description
from .examples import checked_images

Weights = dict[str, Tensor]
_TOKENS_PER_BATCH, _KEPT_BYTES = 1024, 2**30
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_COLOURS = {"dinov2": _IMAGENET, "vit": ((0.5,) * 3, (0.5,) * 3), "clip": _CLIP}


class _Blocks(nn.ModuleList):
    def forward(self, states: Tensor) -> Tensor:
        for block in self:
            states = block(states, None)
        return states


class Backbone:
    """A float32 copy of a `ViTModel`, `Dinov2Model` or `CLIPModel`.

    Args:
        tokenizer: CLIP's, which turns class names into the head.
        grid: Patches along a side; whole images are scaled to fit. By default the model's own.
        top: How many of the last blocks train; None for all.
        colours: The channels' means and deviations. By default the architecture's usual ones.
    """

    def __init__(
        self,
        network: Any,
        tokenizer: Any = None,
        *,
        grid: int | None = None,
        top: int | None = 2,
        colours: Sequence[Sequence[float]] | None = None,
        name: str = "",
    ) -> None:
        self.kind = kind = network.config.model_type
        if kind not in _COLOURS:
            raise InputError(f"expected a ViT, DINOv2 or whole CLIP model, not {kind}")
        if kind == "clip" and tokenizer is None:
            raise InputError("a CLIP model needs its tokenizer, to embed the class names")
        network = network if kind == "clip" else network.base_model
        self.network = network = copy.deepcopy(network).float().eval().requires_grad_(False)
        if kind == "vit":
            # Unused, and random where the checkpoint lacks it.
            network.pooler = None
        self._vision = vision = network.vision_model if kind == "clip" else network
        holder = getattr(vision, "encoder", vision)
        blocks = list(holder.layer if kind == "dinov2" else holder.layers)
        self.patch: int = vision.config.patch_size
        self.grid: int = vision.config.image_size // self.patch if grid is None else grid
        top = len(blocks) if top is None else top
        if self.grid < 2 or not 1 <= top <= len(blocks):
            raise InputError(f"grid must be at least 2, and top from 1 to {len(blocks)}")
        self._lower, self._upper = _Blocks(blocks[:-top]), _Blocks(blocks[-top:])
        self.weights: Weights = {key: w.detach() for key, w in self._upper.named_parameters()}
        self.device: torch.device = network.device
        self._colours = colours = colours or _COLOURS[kind]
        self._mean, self._deviation = torch.tensor(colours, device=self.device)[..., None, None]
        self.tokenizer, self.name = tokenizer, name or kind
        self.usage: Counter[str] = Counter()
        self.notes: set[str] = set()
        self.fingerprint = digest(weights_digest(network), self.grid, top, colours)

    @classmethod
    def load(
        cls, spec: str, *, grid: int | None = None, top: int | None = 2, device: str | None = None
    ) -> "Backbone":
        """Load a hub id or a folder: safetensors only, and no remote code."""
        import transformers

        folder, tokenizer, colours = locate(spec), None, None
        local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
        try:
            with torch.random.fork_rng(devices=[]):
                network, info = transformers.AutoModel.from_pretrained(
                    folder, use_safetensors=True, output_loading_info=True, **local
                )
            if absent := sorted(key for key in info["missing_keys"] if "pooler" not in key):
                raise ValueError(f"the checkpoint lacks weights, such as {absent[0]}")
            if network.config.model_type == "clip":
                if not any(folder.glob("tokenizer*")) and not any(folder.glob("vocab*")):
                    raise ValueError("it has no tokenizer files")
                tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
            if (file := folder / "preprocessor_config.json").exists():
                settings = json.loads(file.read_bytes())
                colours = settings["image_mean"], settings["image_std"]
        except Exception as error:  # The loaders raise many unrelated types for a damaged file.
            raise InputError(f"cannot load the model {spec}: {first_line(error)}") from None
        network = network.to(choose_device(device))
        return cls(network, tokenizer, grid=grid, top=top, colours=colours, name=spec)

    def resized(self, *, grid: int | None, top: int | None) -> "Backbone":
        """Return the same model with other settings."""
        return Backbone(
            self.network, self.tokenizer, grid=grid, top=top, colours=self._colours, name=self.name
        )

    def describe(self) -> dict[str, Any]:
        return local_description(self.name, self.fingerprint, torch.float32, self.device)

    def pixels(self, images: Sequence[Image.Image]) -> Tensor:
        """Scale and normalise images. Zero is then the mean colour."""
        if not len(images) or not all(isinstance(image, Image.Image) for image in images):
            raise InputError("expected a list of one or more Pillow images")
        if any(image.mode.startswith(("I", "F")) for image in images):
            raise InputError("convert the images to 8 bits a channel")
        size = (self.grid * self.patch,) * 2
        scaled = np.stack([np.asarray(image.convert("RGB").resize(size)) for image in images])
        values = torch.from_numpy(scaled).to(self.device).permute(0, 3, 1, 2) / 255
        return values.sub(self._mean).div(self._deviation)

    def batches(self, count: int) -> Iterator[range]:
        size = max(1, _TOKENS_PER_BATCH // self.grid**2)
        return (range(start, min(start + size, count)) for start in range(0, count, size))

    @torch.no_grad()
    def lower(self, pixels: Tensor) -> Tensor:
        """Return the states that enter the first block that trains."""
        options = {} if self.kind == "dinov2" else {"interpolate_pos_encoding": True}
        states: Tensor = self._vision.embeddings(pixels, **options)
        if self.kind == "clip":
            states = self._vision.pre_layrnorm(states)
        with forwards_replaced(fast_linears(self._lower)):
            lowered: Tensor = self._lower(states)
        return lowered

    def upper(self, states: Tensor, weights: Weights) -> Tensor:
        """Return unit vectors for the class token, then each patch, under these weights."""
        states = torch.func.functional_call(self._upper, weights, (states,))
        if self.kind == "clip":
            states = self.network.visual_projection(self._vision.post_layernorm(states))
        else:
            states = self._vision.layernorm(states)
        return normalize(states, dim=-1)

    def states(self, images: Sequence[Image.Image]) -> Callable[[Sequence[int]], Tensor]:
        """Return a look-up of `lower` by row, which keeps its results if they fit in 1 GiB."""
        images = checked_images(images)

        def compute(rows: Sequence[int]) -> Tensor:
            return self.lower(self.pixels([images[row] for row in rows]))

        if 4 * len(images) * self.grid**2 * self._vision.config.hidden_size > _KEPT_BYTES:
            return compute
        kept = torch.cat([compute(rows) for rows in self.batches(len(images))])
        return lambda rows: kept[list(rows)]

    @torch.no_grad()
    def text_head(self, classes: Sequence[str]) -> Tensor:
        """Return CLIP's unit embedding of "a photo of a NAME" for each class."""
        prompts = [f"a photo of a {name}" for name in classes]
        text = self.tokenizer(prompts, padding=True, return_tensors="pt").to(self.device)
        if text["input_ids"].shape[1] > self.network.config.text_config.max_position_embeddings:
            raise InputError("a class name is too long for CLIP's text encoder")
        encoded = self.network.text_model(text["input_ids"], text["attention_mask"])
        return normalize(self.network.text_projection(encoded.pooler_output), dim=-1)
