"""A trained policy as one ONNX file, which runs with no pickle and no rlgumbel."""

import copy
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlgumbel.core.noise import noise_from
from rlgumbel.sb3.algorithm import GumbelAlgorithm
from rlgumbel.sb3.policies import MlpPolicy
from rlgumbel.spaces.observations import MASK_KEY, has_mask_key, keyed_space
from rlgumbel.support.files import write_file
from rlgumbel.support.names import import_extra


class _Greedy(nn.Module):
    """`predict(deterministic=True)` on a list of tensors, one for each of `inputs`."""

    def __init__(self, policy: MlpPolicy, channels_last: list[str]) -> None:
        super().__init__()
        self.policy, self.channels_last = policy, channels_last
        space = keyed_space(policy.observation_space)
        self.keyed = isinstance(space, spaces.Dict)
        self.inputs: dict[str, spaces.Space] = (
            dict(space.spaces) if isinstance(space, spaces.Dict) else {"observation": space}
        )
        if policy.needs_masks and not has_mask_key(space):
            self.inputs[MASK_KEY] = spaces.Box(0, 1, (policy.codec.width,), dtype=bool)

    def example(self, name: str) -> Tensor:
        space = self.inputs[name]
        batch = torch.as_tensor(np.stack([copy.deepcopy(space).sample()] * 2))
        return batch.permute(0, 2, 3, 1).contiguous() if name in self.channels_last else batch

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        named = dict(zip(self.inputs, tensors, strict=True))
        for name in self.channels_last:
            named[name] = named[name].permute(0, 3, 1, 2)
        masks = named[MASK_KEY].flatten(1).float() != 0 if MASK_KEY in named else None
        # An inactive factor has −inf throughout, and ONNX's ArgMax then picks the first choice, as predict does.
        inputs = self.policy.preprocessor(named if self.keyed else named["observation"])
        indices = self.policy.networks.policy(inputs, masks, noise_from(None)).mode
        return [
            (indices[:, columns] + torch.tensor(start)).reshape(-1, *space.shape or ())
            for _, space, columns, start in self.policy.codec.parts
        ]


def export_onnx(model: GumbelAlgorithm, path: str | Path) -> None:
    """Write the greedy policy, with its observation statistics, for batches of any size.

    The input is `observation`, or one per key of a `Dict` (per position of a `Tuple`), plus `action_mask` if
    the model needs one. The output is `action`, or `action.<key>` for each part of a `Dict` or `Tuple`.
    """
    if not isinstance(model, GumbelAlgorithm):
        raise ValueError(f"Only GumbelAC and GumbelSAC models can be exported, and this is a {type(model).__name__}.")
    import_extra("onnxscript", "onnx")
    greedy = _Greedy(copy.deepcopy(model.policy).cpu(), model.transposed_images).eval()
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # It warns of every optional package that is absent.
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                greedy,
                ([greedy.example(name) for name in greedy.inputs],),
                input_names=list(greedy.inputs),
                output_names=[".".join(map(str, ("action", *part.path))) for part in model.policy.codec.parts],
                dynamic_shapes=([{0: "batch"} for _ in greedy.inputs],),
                dynamo=True,
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These hold stack traces, with the paths of this machine.
    write_file(Path(path), program.model_proto.SerializeToString())
