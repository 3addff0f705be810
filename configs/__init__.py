"""Settings that ship with the package: example grids, and RL Zoo's tuned baselines in `tuned/`."""
