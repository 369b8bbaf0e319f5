"""Recurrent PPO with next-state prediction. Agents share the arithmetic and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ...checks import check_not_negative, check_positive, check_whole
from ...errors import InputError
from .agents import Agents, Architecture
from .episodes import Episodes


@dataclass(frozen=True)
class Recipe:
    """Discount, GAE, clips, entropy and linear decay are the paper's. The rest suits one CPU.

    Attributes:
        steps: Environment steps for each agent.
        episodes: Games of each agent per update.
        partners: Partners drawn per update in stage 2, who share those games.
        shaping: The first weight of the game's shaping, which fades linearly.
        shaping_lasts: The share of training by which it is gone. Above 1, some always remains.
        reward_scale: Multiplies rewards for learning. Aim for returns of a few units.
    """

    steps: int = 100_000
    architecture: Architecture = field(default_factory=Architecture)
    episodes: int = 32
    partners: int = 8
    epochs: int = 1
    minibatches: int = 2
    lr: float = 1e-2
    discount: float = 0.99
    gae: float = 0.95
    ratio_clip: float = 0.2
    gradient_clip: float = 0.5
    entropy: float = 0.005
    shaping: float = 5.0
    shaping_lasts: float = 0.5
    reward_scale: float = 0.01
    device: str = "cpu"

    def __post_init__(self) -> None:
        counts = ("steps", "episodes", "partners", "epochs", "minibatches")
        check_whole(**{name: getattr(self, name) for name in counts})
        if self.episodes % self.partners or self.episodes % self.minibatches:
            raise InputError("episodes must be a multiple of partners and of minibatches")
        rates = ("lr", "ratio_clip", "gradient_clip", "reward_scale", "shaping_lasts")
        check_positive(**{name: getattr(self, name) for name in rates})
        if not all(0 <= share <= 1 for share in (self.discount, self.gae, self.entropy)):
            raise InputError("discount, gae and entropy must be from 0 to 1")
        check_not_negative(shaping=self.shaping)

    def updates(self, horizon: int) -> int:
        check_whole(horizon=horizon)
        return -(-self.steps // (self.episodes * horizon))


def advantages(reward: Tensor, values: Tensor, discount: float, gae: float) -> Tensor:
    """Generalised advantages along axis 1. Nothing is worth anything after the last step."""
    result = reward - values
    result[:, :-1] += discount * values[:, 1:]
    for time in reversed(range(reward.shape[1] - 1)):
        result[:, time] += discount * gae * result[:, time + 1]
    return result


class Learner:
    """Updates `agents` in place. `pred_weights` is each one's lambda."""

    def __init__(
        self,
        agents: Agents,
        recipe: Recipe,
        pred_weights: Sequence[float],
        *,
        shuffle_targets: bool = False,
    ) -> None:
        self.agents, self.recipe, self._shuffle_targets = agents, recipe, shuffle_targets
        self._pred_weights = torch.tensor(pred_weights, dtype=torch.float32, device=agents.device)
        self._shares = torch.from_numpy(agents.spaces.shares).to(agents.device)
        self._weights = [weight.requires_grad_() for weight in agents.weights.values()]
        self._adam = torch.optim.Adam(self._weights, eps=1e-5, fused=True)

    def update(self, played: Episodes, progress: float) -> None:
        recipe = self.recipe
        self._adam.param_groups[0]["lr"] = recipe.lr * (1 - progress)
        with torch.no_grad():
            logits, values = self.agents.heads(played.latents)
            values = values * played.running
            old = _log_policy(logits).gather(1, played.actions[:, None])[:, 0]
            aid = recipe.shaping * max(0, 1 - progress / recipe.shaping_lasts) * played.shaping
            reward = recipe.reward_scale * (played.reward + aid)
            gain = advantages(reward, values, recipe.discount, recipe.gae)
        columns = played.seen, played.actions, played.running, old, gain, gain + values
        # Games are drawn independently, so consecutive ones are a random minibatch already.
        batches = list(zip(*(c.chunk(recipe.minibatches, 2) for c in columns), strict=True))
        for batch in batches * recipe.epochs:
            self._adam.zero_grad()
            with torch.enable_grad():
                torch.autograd.backward(self._losses(*batch).sum())
            self._clip_each_agent()
            self._adam.step()

    def _losses(
        self, seen: Tensor, actions: Tensor, live: Tensor, old: Tensor, gain: Tensor, worth: Tensor
    ) -> Tensor:
        recipe, share = self.recipe, live / live.sum((1, 2), keepdim=True)
        gain = gain - (gain * share).sum((1, 2), keepdim=True)
        gain = gain / ((gain.square() * share).sum((1, 2), keepdim=True).sqrt() + 1e-8)
        z, _ = self.agents.latents(seen[:, :-1])
        logits, values = self.agents.heads(z)
        policy = _log_policy(logits)
        ratio = (policy.gather(1, actions[:, None])[:, 0] - old).exp()
        clipped = ratio.clamp(1 - recipe.ratio_clip, 1 + recipe.ratio_clip)
        loss = (values - worth).square() / 2 - torch.minimum(ratio * gain, clipped * gain)
        loss = loss + recipe.entropy * (policy.exp() * policy).sum(1)
        if self._pred_weights.any():
            # The placebo takes each target from another game, which is independent of this one.
            targets = seen[:, 1:].roll(1, 2) if self._shuffle_targets else seen[:, 1:]
            error = (self.agents.predict(z, actions) - targets).square() @ self._shares
            loss = loss + self._pred_weights[:, None, None] * error
        return (loss * share).sum((1, 2))

    def _clip_each_agent(self) -> None:
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        norms = torch.stack([g.square().sum((1, 2)) for g in gradients]).sum(0).sqrt()
        if not norms.isfinite().all():
            raise InputError("training diverged: lower lr or reward_scale")
        factors = (self.recipe.gradient_clip / (norms + 1e-6)).clamp(max=1)[:, None, None]
        for gradient in gradients:
            gradient.mul_(factors)


def _log_policy(logits: Tensor) -> Tensor:
    """(agent, action, time, game): a softmax over a short last axis is slow."""
    return logits.movedim(-1, 1).log_softmax(1)
