"""Client-level DP-FedAvg (McMahan et al. 2018), with adaptive clipping (Andrew et al. 2021).

The update is (sum of the clipped updates + Normal(0, z^2 C^2)) / (q N). The course samples the
clients, derives z and counts epsilon, as it does for any `privacy_mechanism`.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from fedhpo.config import CN
from fedhpo.config.declaring import declare, declarer
from fedhpo.config.places import error_at
from fedhpo.errors import ConfigError
from fedhpo.hooks import Algorithm, Round
from fedhpo.kinds import Number, OneOf, Whole

if TYPE_CHECKING:
    from torch import Tensor

_CLIP, _FIRST_CLIP = 1.0, 0.1  # the defaults of fixed and of adaptive clipping
_CLIP_RATE = 0.2
_CLIP_RANGE = 1e-12, 1e12  # an adaptive bound stays within what float32 can square
_NO_CLIP = 1e20  # above any finite norm in float32, so a larger bound would only overflow


def declare_keys(cfg: CN) -> None:
    key = declarer(cfg, "privacy", varies="never", affects="scores", needs="privacy.use")
    by_course, by_round = (partial(key, varies=v, affects="step") for v in ("course", "round"))
    below_one = partial(Number, 0, 1, open_high=True)
    key("use", False, "Train with client-level differential privacy (DP-FedAvg).")
    by_course("epsilon", 0.0, "What a course may spend; the noise follows. 0 is unset.", Number(0))
    text = "Or the noise's deviation, as a multiple of the clip; -1 is unset."
    by_round("noise_multiplier", -1.0, text, Number(0, 1e6, off=-1))
    key("delta", 1e-5, "Delta of the guarantee; keep it below 1/clients.", below_one(open_low=True))
    text = "Bound on an update's norm; -1 is 1, or 0.1 as the first adaptive one."
    by_round("clip", -1.0, text, Number(_CLIP_RANGE[0], off=-1))
    text = "The clip follows this quantile of the norms, such as 0.5; 0 keeps it fixed."
    by_round("adaptive_quantile", 0.0, text, below_one())
    text = "Deviation of the noise on the count of unclipped updates; 0 is automatic."
    by_round("count_noise", 0.0, text, Number(0), needs="privacy.adaptive_quantile")
    key("accountant", "rdp", "rdp, or pld, which is tighter and slower.", OneOf("rdp", "pld"))
    text = "Rounds that privacy.epsilon lasts for; 0 is federate.total_round_num."
    key("rounds", 0, text, Whole(0), needs="privacy.epsilon")
    by_course("stream", 0, "Another number gives other noise and other samples.", Whole(0))
    text = "How many candidates rs draws: fixed, or logarithmic with the mean hpo.init_cand_num."
    role = {"varies": "never", "affects": "scores"}
    needs = "hpo.scheduler=rs or hpo.scheduler=wrap_rs"
    declare(
        cfg, "hpo.trial_count", "fixed", text, OneOf("fixed", "logarithmic"), needs=needs, **role
    )
    cfg.register_cfg_check_fun(_require_course)


def _require_course(cfg: CN) -> None:
    if cfg["privacy"]["use"] and cfg["hpo"]["trainable"]:
        cause = "privacy.use cannot hold with hpo.trainable, whose training is your own code."
        raise error_at(cfg.place_of("privacy.use"), cause)


class Privacy(Algorithm):
    """It clips as it combines, so that no link can come between the clip and the noise."""

    enabled_by = "privacy.use"
    chain_order = 70
    privacy_mechanism = True
    rounds_key = "privacy.rounds"
    clip: float
    adaptive_quantile: float
    count_noise: float

    def check(self, round: Round) -> None:
        if self.adaptive_quantile and self._noises(round)[0] > 1.25 * round.noise_multiplier:
            self.course.warn(
                "With so few clients in a round, adaptive clipping adds over a quarter to the "
                "updates' noise. Raise privacy.count_noise to the noise multiplier or more."
            )

    def _noises(self, round: Round) -> tuple[float, float]:
        """The updates' multiplier and the count's deviation, which together spend as z does."""
        z = round.noise_multiplier
        if not z:
            return 0.0, 0.0
        usual = round.sample_rate * round.population / 20  # the paper's, which needs z < 2 sigma
        sigma = self.count_noise or (usual if z < 1.8 * usual else z)
        if 2 * sigma <= z:
            raise ConfigError(
                f"privacy.count_noise must be more than half the noise multiplier, {z:.4g}."
            )
        return z / math.sqrt(1 - (z / (2 * sigma)) ** 2), sigma

    def _bound(self, round: Round) -> float:
        server = round.server
        if not self.adaptive_quantile:
            server.clear()
            return _CLIP if self.clip < 0 else min(self.clip, _NO_CLIP)
        first = _FIRST_CLIP if self.clip < 0 else min(self.clip, _NO_CLIP)
        if server.get("first") != first:  # also where a schedule sets another
            server["first"] = server["clip"] = first
        return server["clip"]

    def combine(self, round: Round, deltas: Tensor) -> Tensor:
        import torch

        bound, expected = self._bound(round), round.sample_rate * round.population
        norms = torch.linalg.vector_norm(deltas, dim=1).tolist()
        if not math.isfinite(sum(norms)):  # such an update is infinitely long, and counts as zero
            norms = [math.inf if math.isnan(norm) else norm for norm in norms]
            deltas = deltas.nan_to_num(0.0, 0.0, 0.0)
        factors = deltas.new_tensor([1.0 if norm <= bound else bound / norm for norm in norms])
        z, size = round.noise_multiplier, deltas.shape[1]
        noise = deltas.new_empty(size + 1).normal_(generator=round.generator)  # and the count's
        if self.adaptive_quantile:
            z, sigma = self._noises(round)
            count = sum((norm <= bound) - 0.5 for norm in norms) + sigma * noise[size].item()
            step = -_CLIP_RATE * (0.5 + count / expected - self.adaptive_quantile)
            low, high = _CLIP_RANGE
            round.server["clip"] = min(max(bound * math.exp(min(step, 100)), low), high)
        return noise[:size].addmv_(deltas.T, factors, beta=z * bound / expected, alpha=1 / expected)
