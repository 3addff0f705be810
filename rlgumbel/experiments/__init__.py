"""The experiments layer: configs, runs, grids of runs, reports and the command line."""
