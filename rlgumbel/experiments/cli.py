"""The command line's flags and its exit status. It imports nothing heavy, so that `--help` answers at once."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn


class _Parser(argparse.ArgumentParser):
    """Turns mistakes into one-line errors, and names the nearest flag."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")

    def parse_known_args(self, args=None, namespace=None):  # type: ignore[no-untyped-def]
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown and unknown[0].startswith("-"):
            from rlgumbel.support.names import choose

            flag = choose("flag", unknown[0].partition("=")[0], self._option_string_actions)
            raise ValueError(f"Unknown flag {unknown[0]!r}. Did you mean {flag!r}?")
        return parsed, unknown


def _add_grid_flags(parser: argparse.ArgumentParser, *, many: bool) -> None:
    def add(*names: str, help: str, axis: bool = False, **options: object) -> None:
        several = {"nargs": "+", "action": "extend"} if axis and many else {}
        parser.add_argument(*names, help=help, default=argparse.SUPPRESS, **several | options)  # type: ignore[arg-type]

    parser.add_argument("--config", type=Path, help="a TOML file with these keys, which flags override; or a run.json")
    add("--env", axis=True, help="CartPole-v1, 'rlgumbel/Team-v0(factors=64)' or 'my_module:MyEnv(size=3)'")
    add("--wrappers", nargs="+", help="from gymnasium.wrappers or a module, such as 'TimeLimit(200)'")
    add("--bins", axis=True, metavar="K", help="cut each continuous action into K choices")
    add("--algo", axis=True, help="gumbel_ac (default), gumbel_sac, or any baseline")
    add(
        "--estimators", "--estimator", axis=True, help="gumbel_st (default), 'gumbel_rao(draws=5)', my_module:Mine, ..."
    )
    add("--temperature", axis=True, help="1.0 (default), 'linear(1, 0.1, 5e4)', 'exponential(...)' or learned")
    add("--critic", axis=True, help="additive, pairwise, joint or my_module:MyCritic (default: by the actions)")
    if many:
        add("--baselines", axis=True, help="reinforce, a2c, ppo, dqn, maskable_ppo or my_module:function")
        add("--seeds", metavar="N", help="how many seeds (default 5)")
        add("--sweep", axis=True, metavar="KEY=A,B", help="an arm for each value of a setting")
    add("--seed", help="the first seed (default 0)" if many else "default 0")
    add("--steps", help="the least number of environment steps a run takes (default 5e4)")
    add("--set", dest="settings", nargs="+", action="extend", metavar="KEY=VALUE", help="gamma=0.995, ppo.n_epochs=4")
    add("--eval-every", metavar="STEPS", help="default: 25 evaluations a run")
    add("--eval-episodes", metavar="N", help="default 10")
    add("--diagnostics-every", metavar="STEPS", help="default 1e4; 0 turns gradient diagnostics off")
    add("--checkpoint-seconds", metavar="S", help="default 60")
    add("--keep-checkpoints", metavar="N", help="default 2")
    add("--device", help="auto (default), cpu or cuda")
    add("--out", help="the output folder (default: one under runs/). The same command continues what it holds")
    if many:
        parser.add_argument("--workers", type=int, help="runs at a time (default: one a core)")
        parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rlgumbel", description="Reinforcement learning with discrete and factored actions.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    _add_grid_flags(command("train", "train one agent"), many=False)

    compare = command("compare", "train a grid of environments, arms and seeds, and report on it")
    _add_grid_flags(compare, many=True)
    compare.add_argument("--shard", metavar="I/N", help="run only share I of N, counted from 0")
    compare.add_argument("--dry-run", action="store_true", help="check and list the runs, and write nothing")

    tune = command("tune", "search each arm's settings, and write a config for compare")
    _add_grid_flags(tune, many=True)
    tune.add_argument("--trials", type=int, default=8, help="for each arm (default 8)")
    tune.add_argument("--trial-seeds", type=int, default=2, metavar="N", help="runs in a trial (default 2)")

    report = command("report", "write tables, figures and the TensorBoard dashboard for a folder of runs")
    report.add_argument("--threshold", type=float, help="the return to reach (default: Gymnasium's for the task)")

    evaluate = command("evaluate", "play a trained agent")
    evaluate.add_argument("--episodes", type=int, default=20, help="default 20")
    evaluate.add_argument("--seed", type=int, default=0, help="default 0")
    evaluate.add_argument("--video", nargs="?", const="", metavar="FILE", help="default: video.mp4 in the run's folder")

    export = command("export", "write a trained policy as ONNX")
    export.add_argument("--out", type=Path, metavar="FILE", help="default: policy.onnx in the run's folder")

    for reader in (report, evaluate, export):
        reader.add_argument("folder", type=Path)
    for reader in (evaluate, export):
        reader.add_argument("--best", action="store_true", help="use the best evaluated model, not the last")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 0, with 1 if a run failed, with 2 for bad input, and with 130 when stopped."""
    try:
        flags = vars(_parser().parse_args(arguments))
        return getattr(importlib.import_module("rlgumbel.experiments.commands"), flags.pop("command"))(**flags) or 0
    except (ValueError, OSError) as error:
        print(f"rlgumbel: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("rlgumbel: stopped. The same command continues from the last checkpoint.", file=sys.stderr)
        return 130
