"""From a folder of runs to statistics, tables and figures. It loads no torch."""
