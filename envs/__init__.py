"""A wrapper that bins continuous actions, and two tasks with many factors. Importing this registers the tasks."""

import gymnasium as gym

from rlgumbel.envs.bins import BinActions
from rlgumbel.envs.inventory import InventoryEnv, InventoryVectorEnv, reorder_point_policy
from rlgumbel.envs.team import TeamEnv, TeamVectorEnv

__all__ = ["BinActions", "InventoryEnv", "InventoryVectorEnv", "TeamEnv", "TeamVectorEnv", "reorder_point_policy"]

for _name in ("Team", "Inventory"):
    gym.register(f"rlgumbel/{_name}-v0", f"{__name__}:{_name}Env", vector_entry_point=f"{__name__}:{_name}VectorEnv")
