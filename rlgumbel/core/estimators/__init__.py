"""Gradient estimators, and their names."""

from rlgumbel.core.estimators.base import Estimator
from rlgumbel.core.estimators.control_variates import Rebar, Relax
from rlgumbel.core.estimators.pathwise import Gapped, GumbelRao, GumbelSoft, GumbelST, ReinMax, StraightThrough
from rlgumbel.core.estimators.sampled import Enumeration, LeaveOneOut, ScoreFunction
from rlgumbel.support.names import build

ESTIMATORS: dict[str, type[Estimator]] = {
    "gumbel_st": GumbelST,
    "gumbel_soft": GumbelSoft,
    "straight_through": StraightThrough,
    "gumbel_rao": GumbelRao,
    "gapped": Gapped,
    "reinmax": ReinMax,
    "score_function": ScoreFunction,
    "leave_one_out": LeaveOneOut,
    "rebar": Rebar,
    "relax": Relax,
    "enumeration": Enumeration,
}


def make_estimator(estimator: str | Estimator) -> Estimator:
    """Accept an instance, or text such as `gumbel_st`, `gumbel_rao(draws=5)` or `my_module:Mine(scale=2)`."""
    made = build("estimator", estimator, ESTIMATORS) if isinstance(estimator, str) else estimator
    if not isinstance(made, Estimator):
        raise ValueError(f"estimator must be a name or an instance of rlgumbel.Estimator, got {estimator!r}.")
    return made
