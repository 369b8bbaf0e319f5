import numpy as np
import torch

from paperclaims.fixtures.testbeds.vigor import draw_scene
from paperclaims.impl.detection import privateseal as ps
from paperclaims.impl.detection.steer_to_detect import S2D
from paperclaims.impl.detection.tribet import TriBet
from paperclaims.impl.detection.wasserstein_hallucination import WassersteinDetector
from paperclaims.impl.extras import require

from .common import SEED, language_model, texts, timed


@timed("PrivateSeal.embed, verify", 4096, "pixels, 30 steps of a miniature")
def privateseal(n):
    """The autoencoder pools and repeats pixels, so it carries a mark without being trained."""
    diffusers = require("diffusers", "diffusion")
    torch.manual_seed(SEED)
    vae = diffusers.AutoencoderTiny(
        encoder_block_out_channels=(4, 4), num_encoder_blocks=(0, 0), latent_channels=3
    )
    vae.encoder, vae.decoder = torch.nn.AvgPool2d(2), torch.nn.Upsample(scale_factor=2)
    vae.anchor = torch.nn.Parameter(torch.zeros(1))  # Its device is read from a parameter.
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    unet = diffusers.UNet2DModel(
        block_out_channels=(8, 8),
        layers_per_block=1,
        norm_num_groups=2,
        add_attention=False,
        **blocks,
    )
    recipe = ps.Recipe(steps=30, lr=0.3, strength=10, perceptual=0)
    seal = ps.PrivateSeal(vae, unet, diffusers.DDIMScheduler(), recipe=recipe)
    image = draw_scene(0).open().resize((round(n**0.5),) * 2)
    key, bits = ps.Key("a secret of sixteen bytes", "user"), "01101001"
    return lambda: seal.verify(seal.embed(image, bits, key), key, bits)


@timed("S2D.fit", 2, "pairs of texts")
def steer_to_detect(n):
    detector, human, machine = S2D(language_model()), texts(n, 8), texts(n, 8, start=n)
    return lambda: detector.fit(human, machine, epochs=1, lr=0.1)


@timed("TriBet, update", 3000, "scores, against 1,000 of each kind")
def tribet(n):
    rng = np.random.default_rng(SEED)
    human, machine, stream = rng.normal(0, 1, 1000), rng.normal(1, 1, 1000), rng.normal(0, 1, n)
    return lambda: list(map(TriBet(None, human, machine).update, stream))


@timed("WassersteinDetector.score_all", 1, "prompt with 10 samples")
def wasserstein_hallucination(n):
    detector, prompts = WassersteinDetector(language_model(), max_new_tokens=6), texts(n, 8)
    return lambda: detector.score_all(prompts)
