"""The SB3 policies of `GumbelAC` and `GumbelSAC`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from rlgumbel.core.actor_critic import ActorCritic, Observations
from rlgumbel.core.attributes import registered
from rlgumbel.core.critics import Critic, make_critic
from rlgumbel.core.distribution import FactoredCategorical
from rlgumbel.core.estimators import Estimator
from rlgumbel.core.head import GumbelHead
from rlgumbel.core.mlp import hidden_layers
from rlgumbel.core.noise import noise_from
from rlgumbel.core.temperature import Temperature
from rlgumbel.sb3.extractors import Preprocessor, default_extractor, extractor_space
from rlgumbel.spaces.actions import ActionCodec
from rlgumbel.spaces.observations import MASK_KEY, Arrays, first_non_finite_row, has_mask_key, keyed, keyed_space
from rlgumbel.support.names import choose, public

_GLOBAL_NOISE = noise_from(None)
_MODELESS = (nn.Linear, nn.Conv2d, nn.LayerNorm, nn.Flatten, nn.Sequential, nn.ModuleList, nn.ModuleDict)
_MODELESS_ACTIVATIONS = (nn.Tanh, nn.ReLU, nn.SiLU, nn.ELU, nn.GELU, nn.LeakyReLU)


@public
class MlpPolicy(BasePolicy):
    """An actor with a Gumbel head, and a critic on its actions. The arguments are SB3's `policy_kwargs`."""

    convolutional: ClassVar[bool] = False
    needs_masks: Tensor = registered()
    preprocessor: Preprocessor = registered()
    networks: ActorCritic = registered()

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: Sequence[int] | dict[str, Sequence[int]] | None = None,
        activation_fn: type[nn.Module] | None = None,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        share_features_extractor: bool = True,
        normalize_images: bool = True,
        normalize_observations: bool = True,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        estimator: str | Estimator = "gumbel_st",
        temperature: float | str | Temperature = 1.0,
        critic: str | type[Critic] = "additive",
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        inputs = keyed_space(observation_space)
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or default_extractor(inputs, convolutional=self.convolutional),
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )
        self.codec, self._inputs = ActionCodec(action_space), inputs
        self.register_buffer("needs_masks", torch.tensor(False))
        self.preprocessor = Preprocessor(
            inputs, normalize_images=normalize_images, normalize_observations=normalize_observations
        )

        extractor = self.make_features_extractor()
        actor_widths, critic_widths = _widths(net_arch)
        body, hidden = hidden_layers(extractor.features_dim, actor_widths, activation_fn or nn.Tanh, layer_norm=False)
        self.networks = ActorCritic(
            extractor,
            make_critic(critic, extractor.features_dim, self.codec.sizes, critic_widths, activation_fn or nn.ReLU),
            None if share_features_extractor else self.make_features_extractor(),
            body,
            GumbelHead(hidden, self.codec.sizes, estimator, temperature),
        )
        self.is_plain = all(map(is_plain, self.networks.modules()))
        """Whether every module is one that we know: it keeps no state, and ignores the training mode."""

        groups = [{"params": self.networks.critic_parameters()}, {"params": self.networks.actor_parameters()}]
        options: dict[str, Any] = {"lr": lr_schedule(1)} | self.optimizer_kwargs
        if optimizer_class in (torch.optim.Adam, torch.optim.AdamW) and "foreach" not in options:
            options = {"fused": True} | options
        self.optimizer = optimizer_class(groups, **options)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        extractor = self.features_extractor_class(extractor_space(self._inputs), **self.features_extractor_kwargs)
        # A user's own extractor keeps its weights, which may be pretrained.
        if all(map(is_plain, extractor.modules())):
            extractor.apply(partial(self.init_weights, gain=2**0.5))
        return extractor

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return self._arguments | {"lr_schedule": self._dummy_schedule}

    def set_training_mode(self, mode: bool) -> None:
        if self.training != mode and not self.is_plain:
            self.train(mode)

    @property
    def device(self) -> torch.device:
        return self.needs_masks.device

    @property
    def observation_shapes(self) -> Any:
        inputs = self._inputs
        return {key: space.shape for key, space in inputs.items()} if isinstance(inputs, spaces.Dict) else inputs.shape

    def tensors(self, arrays: Any) -> Any:
        """An array, a dictionary of arrays or `None`, on this policy's device."""
        if not isinstance(arrays, np.ndarray):
            return arrays and {key: self.tensors(array) for key, array in arrays.items()}
        here = self.needs_masks
        return torch.from_numpy(arrays) if here.is_cpu else torch.from_numpy(arrays).to(here.device)

    def get_distribution(self, obs: Observations, action_masks: Tensor | None = None) -> FactoredCategorical:
        """The policy at a batch of observations, as `obs_to_tensor` gives them. Masks are flat."""
        return self.networks.policy(self.preprocessor(obs), self._masks_for(obs, action_masks), _GLOBAL_NOISE)

    def forward(self, obs: Observations, deterministic: bool = False, action_masks: Tensor | None = None) -> Tensor:
        """The index of each factor's choice, (batch, factors)."""
        policy = self.get_distribution(obs, action_masks)
        return policy.mode if deterministic else policy.sample()

    def _predict(self, observation: Observations, deterministic: bool = False) -> Tensor:
        return self(observation, deterministic)

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """Actions in the environment's own space, for one observation or a batch."""
        self.set_training_mode(False)
        observations, batched = self._as_batch(observation)
        if first_non_finite_row(observations) is not None:
            raise ValueError("The observation holds NaN or infinity.")
        if action_masks is not None and not batched:
            action_masks = [action_masks]
        masks = self._masks_for(observations, action_masks)
        masks = None if masks is None else self.tensors(self.codec.masks(masks))
        with torch.inference_mode():
            policy = self.networks.policy(self.preprocessor(self.tensors(observations)), masks, _GLOBAL_NOISE)
            indices = policy.mode if deterministic else policy.sample()
        actions = self.codec.decode(indices.numpy(force=True))
        return actions if batched else actions[0], state

    def obs_to_tensor(self, observation: Any) -> tuple[Observations, bool]:
        observations, batched = self._as_batch(observation)
        return self.tensors(observations), batched

    def _masks_for(self, observations: Any, given: Any) -> Any:
        if given is not None:
            return given
        if has_mask_key(self.observation_space):
            return observations[MASK_KEY].reshape(len(observations[MASK_KEY]), -1) != 0
        if self.needs_masks:
            raise ValueError(
                "This model was trained with action masks, and got none. Call predict(observation, action_masks=mask); "
                "to evaluate, use rlgumbel.evaluate or rlgumbel.MaskedEvalCallback."
            )
        return None

    def _as_batch(self, observation: Any) -> tuple[Arrays, bool]:
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("Got the (observation, info) pair that reset() returns. Pass the observation alone.")
        arrays = keyed(observation, self.observation_space)
        if not isinstance(arrays, dict):
            return _batch_of(arrays, self._inputs)
        parts = {key: _batch_of(array, self._inputs[key]) for key, array in arrays.items()}  # type: ignore[index]
        return {key: array for key, (array, _) in parts.items()}, any(batched for _, batched in parts.values())


@public
class CnnPolicy(MlpPolicy):
    """For images and grids: `NatureCNN`, or `SmallCNN` below 36 pixels a side."""

    convolutional = True


@public
class MultiInputPolicy(MlpPolicy):
    """For `Dict` and `Tuple` observations, which every policy here reads with SB3's `CombinedExtractor`."""


def _batch_of(array: np.ndarray, space: spaces.Space) -> tuple[np.ndarray, bool]:
    shape = space.shape or ()
    if len(shape) == 3:
        array = maybe_transpose(array, space)
    if array.shape != shape and array.shape[1:] != shape:
        raise ValueError(f"Expected an observation of shape {shape}, or a batch of them, but got {array.shape}.")
    # A copy, since torch takes neither read-only arrays nor negative strides.
    return array.reshape(-1, *shape).copy(), array.shape != shape


def _widths(net_arch: Sequence[int] | dict[str, Sequence[int]] | None) -> tuple[Sequence[int], Sequence[int]]:
    """The actor's and the critic's. SB3 calls the critic `qf` off-policy and `vf` on-policy; both work here."""
    default = (64, 64)
    if not isinstance(net_arch, dict):
        return (default, default) if net_arch is None else (net_arch, net_arch)
    widths = {choose("net_arch key", key, ["pi", "qf", "vf"]): value for key, value in net_arch.items()}
    return widths.get("pi", default), widths.get("qf", widths.get("vf", default))


def is_plain(module: nn.Module) -> bool:
    package = type(module).__module__.partition(".")[0]
    return package in ("rlgumbel", "stable_baselines3") or type(module) in (*_MODELESS, *_MODELESS_ACTIVATIONS)
