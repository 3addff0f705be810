"""The Stable-Baselines3 layer: policies, algorithms, buffers, callbacks and export."""
