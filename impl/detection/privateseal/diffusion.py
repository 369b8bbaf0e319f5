"""A frozen latent diffusion model, made of diffusers' autoencoder, UNet and scheduler."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...digests import digest
from ...errors import InputError, first_line
from ...extras import require
from ...provenance import local_description
from .pixels import Pixels

_AUTOENCODERS = ("AutoencoderKL", "AutoencoderTiny")
_DENOISERS = ("UNet2DModel", "UNet2DConditionModel")


class LatentDiffusion:
    """The encoder E, decoder G and noise predictor N. It freezes the networks that it is given.

    Args:
        vae: An `AutoencoderKL` or `AutoencoderTiny`.
        unet: A `UNet2DModel`, or a `UNet2DConditionModel` together with `empty_prompt`.
        scheduler: Any scheduler with `alphas_cumprod`. Only its noise levels are used.
        empty_prompt: The text encoder's states for "", of shape (1, tokens, width).
    """

    def __init__(
        self,
        vae: Any,
        unet: Any,
        scheduler: Any,
        empty_prompt: Tensor | None = None,
        *,
        name: str = "latent diffusion",
    ) -> None:
        self._predicts = scheduler.config.get("prediction_type")
        known = self._predicts in ("epsilon", "v_prediction")
        if not known or not hasattr(scheduler, "alphas_cumprod"):
            raise InputError(
                f"{name}: the model must predict noise or velocity, on a DDPM schedule"
            )
        if unet.config.get("addition_embed_type") or unet.config.get("num_class_embeds"):
            raise InputError(f"{name}: a UNet with more conditions than a prompt is not supported")
        if ("cross_attention_dim" in unet.config) != (empty_prompt is not None):
            raise InputError(f"{name}: give empty_prompt with a conditional UNet, and only then")
        if {unet.config.in_channels, unet.config.out_channels} != {vae.config.latent_channels}:
            raise InputError(f"{name}: the UNet's channels are not those of the latents")
        self.vae, self.unet = (network.eval().requires_grad_(False) for network in (vae, unet))
        self.name, self.scheduler, self.empty_prompt = name, scheduler, empty_prompt
        self.usage: Counter[str] = Counter()
        self.notes: set[str] = set()
        self.device: torch.device = vae.device
        self.signal: Tensor = scheduler.alphas_cumprod.float().to(self.device)
        stages = vae.config.get("encoder_block_out_channels") or vae.config.block_out_channels
        self.downsampling: int = 2 ** (len(stages) - 1)
        self._scale, self._shift = vae.config.scaling_factor, vae.config.get("shift_factor") or 0.0

    @classmethod
    def load(
        cls, spec: str | Path, cache: object = None, *, device: str = "cpu", dtype: object = None
    ) -> "LatentDiffusion":
        """Load a pipeline folder or hub id, from safetensors alone and running none of its code.

        It takes `load_model`'s arguments, but always computes in float32, for the gradients' sake.
        """
        diffusers = require("diffusers", "diffusion")
        spec = str(spec)

        def network(part: str, allowed: tuple[str, ...]) -> Any:
            kind = diffusers.UNet2DModel.load_config(spec, subfolder=part).get("_class_name")
            if kind not in allowed:
                raise ValueError(f"its {part} is a {kind}, not one of {', '.join(allowed)}")
            loader = getattr(diffusers, kind).from_pretrained
            return loader(spec, subfolder=part, use_safetensors=True).to(device)

        try:
            vae, unet = network("vae", _AUTOENCODERS), network("unet", _DENOISERS)
            schedule = diffusers.DDIMScheduler.load_config(spec, subfolder="scheduler")
            if "beta_schedule" not in schedule:
                raise ValueError("its scheduler has no beta_schedule")
            scheduler = diffusers.DDIMScheduler.from_config(schedule)
            prompt = _empty_prompt(spec) if "cross_attention_dim" in unet.config else None
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load the pipeline {spec}: {first_line(error)}") from None
        return cls(vae, unet, scheduler, prompt, name=spec)

    @cached_property
    def denoiser_fingerprint(self) -> str:
        return _fingerprint(self.unet)

    @cached_property
    def fingerprint(self) -> str:
        rest = [
            _digest(tensor) for tensor in (self.signal, self.empty_prompt) if tensor is not None
        ]
        return digest(self.denoiser_fingerprint, _fingerprint(self.vae), rest, self._predicts)

    def describe(self) -> dict[str, Any]:
        return local_description(self.name, self.fingerprint, self.unet.dtype, self.device)

    def encode(self, images: Tensor) -> Tensor:
        """E: images in [-1, 1] to scaled latents, at the posterior's mode."""
        (found,) = self.vae.encode(images.to(self.vae.dtype), return_dict=False)
        latents: Tensor = found if isinstance(found, Tensor) else found.mode()
        return torch.mul(latents.float() - self._shift, self._scale)

    def decode(self, latents: Tensor) -> Tensor:
        """G, without clipping."""
        unscaled = (latents / self._scale + self._shift).to(self.vae.dtype)
        images: Tensor = self.vae.decode(unscaled).sample
        return images.float()

    def latents(self, pixels: Pixels) -> Tensor:
        images = torch.tensor(pixels, device=self.device).permute(0, 3, 1, 2) / 127.5 - 1
        return torch.cat([self.encode(part) for part in images.split(self.at_once(pixels))])

    def pixels(self, latents: Tensor) -> Pixels:
        """Decode to 8 bits, as a saved file would hold them."""
        images = torch.cat([self.decode(part) for part in latents.split(self.at_once(latents))])
        levels = ((images.permute(0, 2, 3, 1) + 1) * 127.5).round().clamp(0, 255)
        return levels.cpu().numpy().astype(np.uint8)

    def at_once(self, batch: Pixels | Tensor) -> int:
        """How many of these images, or latents, go in one pass: 256 x 256 pixels' worth."""
        if isinstance(batch, Tensor):
            return max(1, 256**2 // (batch[0, 0].numel() * self.downsampling**2))
        return max(1, 256**2 // int(batch[0, ..., 0].size))

    def mix(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The weights of the signal and of the noise at each row's step."""
        signal = self.signal[t][:, None, None, None]
        return signal.sqrt(), (1 - signal).sqrt()

    def noised(self, latents: Tensor, noise: Tensor, t: Tensor) -> Tensor:
        of_signal, of_noise = self.mix(t)
        return of_signal * latents + of_noise * noise

    def noise_in(self, noisy: Tensor, t: Tensor) -> Tensor:
        """N: the predicted noise, under the empty prompt."""
        height, width = noisy.shape[2:]
        # The UNet halves its input at each level, and needs that to come out even.
        unit = 2 ** (len(self.unet.config.block_out_channels) - 1)
        padded = noisy
        if height % unit or width % unit:
            padded = pad(noisy, (0, -width % unit, 0, -height % unit), mode="replicate")
        padded = padded.to(self.unet.dtype)
        prompt = self.empty_prompt
        condition = [] if prompt is None else [prompt.to(padded).expand(len(noisy), -1, -1)]
        output: Tensor = self.unet(padded, t, *condition).sample[..., :height, :width].float()
        if self._predicts == "epsilon":
            return output
        of_signal, of_noise = self.mix(t)
        return of_signal * output + of_noise * noisy


def _digest(tensor: Tensor) -> str:
    return digest(tensor.detach().float().cpu().numpy())


def _fingerprint(network: Any) -> str:
    config = {key: value for key, value in network.config.items() if not key.startswith("_")}
    return digest(config, [_digest(weight) for weight in network.parameters()])


def _empty_prompt(spec: str) -> Tensor:
    from transformers import CLIPTextModel, CLIPTokenizer

    tokenizer = CLIPTokenizer.from_pretrained(spec, subfolder="tokenizer")
    encoder = CLIPTextModel.from_pretrained(spec, subfolder="text_encoder", use_safetensors=True)
    length = encoder.config.max_position_embeddings
    ids = tokenizer([""], padding="max_length", max_length=length, return_tensors="pt").input_ids
    with torch.no_grad():
        states: Tensor = encoder(ids).last_hidden_state
    return states.float()
