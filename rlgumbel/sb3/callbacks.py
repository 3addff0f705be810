"""Gradient diagnostics during training."""

from collections.abc import Sequence

import torch
from stable_baselines3.common.callbacks import BaseCallback

from rlgumbel.core.diagnostics import Diagnosis, diagnose
from rlgumbel.core.estimators import make_estimator
from rlgumbel.core.noise import noise_from
from rlgumbel.sb3.algorithm import GumbelAlgorithm
from rlgumbel.support.names import check_range


def diagnose_model(
    model: GumbelAlgorithm, estimators: Sequence[str], *, rows: int = 16, draws: int = 32
) -> dict[str, Diagnosis]:
    """Diagnose estimators with the model's own critic, on `rows` rows of its latest batch. The model is not changed.

    Estimators that refuse the model's factors or temperature are left out.
    """
    if model.learner.last_batch is None:
        return {}
    batch, networks = model.learner.last_batch.rows(slice(rows)), model.policy.networks
    generator = torch.Generator(model.device).manual_seed(model.num_timesteps)
    model.policy.set_training_mode(False)
    # A user's modules may draw from the global generator, which belongs to training.
    with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
        with torch.no_grad():
            features = networks.extractor(batch.observations)
            policy = networks.policy(batch.observations, batch.masks, noise_from(generator), features)
        usable = {}
        for name in estimators:
            estimator = networks.head.estimator if name == model.estimator else make_estimator(name).to(model.device)
            try:
                estimator.check(policy.factors, float(policy.temperature))
            except ValueError:
                continue
            usable[name] = estimator
        return diagnose(
            networks.critic, features, policy, usable, draws=draws, truth_draws=4 * draws, generator=generator
        )


class GradientDiagnostics(BaseCallback):
    """Every `every` steps, logs `gradient_<measure>/<estimator>` for all `estimators`, on one batch."""

    model: GumbelAlgorithm

    def __init__(
        self,
        estimators: Sequence[str] = ("gumbel_st", "score_function"),
        every: int = 10_000,
        *,
        rows: int = 16,
        draws: int = 32,
    ) -> None:
        super().__init__()
        check_range("every", every, 1)
        self.estimators, self.every, self.sizes = estimators, every, {"rows": rows, "draws": draws}
        self.history: list[dict[str, float | str]] = []
        """A row for each measurement of each estimator."""

    def _on_training_start(self) -> None:
        self._period = self.num_timesteps // self.every

    def _on_step(self) -> bool:
        if self.num_timesteps // self.every > self._period:
            self._period = self.num_timesteps // self.every
            self.measure()
        return True

    def measure(self) -> None:
        for name, diagnosis in diagnose_model(self.model, self.estimators, **self.sizes).items():
            self.history.append({"step": self.model.num_timesteps, "estimator": name, **diagnosis._asdict()})
            for measure, value in diagnosis._asdict().items():
                self.logger.record(f"gradient_{measure}/{name}", value, exclude="stdout")
