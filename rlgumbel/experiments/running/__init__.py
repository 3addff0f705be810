"""One run, from its environments to its checkpoints, and the processes that runs go on in."""
