"""Strategies that tie each of the policy's weights to where it was, by how much it mattered."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from sequoia.config.options import Range, option, with_presets
from sequoia.core.errors import UsageError
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.importance import fisher_diagonal, output_sensitivity
from sequoia.methods.strategies.memory import Consolidating
from sequoia.methods.strategies.periodic import PeriodicHParams
from sequoia.methods.strategies.strategy import register_strategy
from sequoia.results.variants import is_online
from sequoia.settings import Assumptions

_STRENGTH = "The weight of the penalty."


@dataclass(frozen=True, kw_only=True)
class AnchorHParams(PeriodicHParams):
    """The options of a strategy that anchors weights."""

    strength: float = option(1.0, _STRENGTH, at_least=0)
    online: bool | None = option(
        None,
        "Keep one anchor, the latest, instead of one for each task. "
        "Unset: only where boundaries are hidden, or with an interval.",
    )
    decay: float = option(
        0.9, "online: the share of the earlier importance that is kept.", at_least=0, at_most=1
    )
    samples: int = option(1024, "Observations that importance is measured on.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.online is False and self.interval is not None:
            raise UsageError("An interval needs online to be true: its anchors are not tasks'.")


class Anchoring(Consolidating):
    """The penalty is strength / 2 times the sum of importance * (weight - anchor)^2."""

    HParams = AnchorHParams

    def measure(self, samples: Samples) -> Tensor:
        """Return each weight's importance for these samples, flat."""
        raise NotImplementedError

    def refusal(self, assumptions: Assumptions) -> str | None:
        # Judged without presets, so that where it applies does not depend on the benchmark.
        given = with_presets(self.hparams, {})
        online = is_online(given.online, given.interval, assumptions.known_boundaries)
        if assumptions.fits_each_task or online:
            return None
        name = self.get_name()
        return (
            f"{name} keeps an anchor for each task, which needs tasks that come one after the "
            f"other, announced. With {name}.online true, it keeps one and goes by a clock."
        )

    def configure(self) -> None:
        super().configure()
        self.keep_recent("samples")
        self.strength = self.scalar(self.hparams.strength)
        self.anchor = nn.Buffer(self.learner.weights())
        self.importance = nn.Buffer(torch.zeros_like(self.anchor))

    def penalty(self) -> Tensor:
        distances = (self.learner.weights() - self.anchor).square()
        return self.strength / 2 * (self.importance * distances).sum()

    def consolidate(self, samples: Samples) -> None:
        importance, weights = self.measure(samples), self.learner.weights()
        hparams, assumptions = self.hparams, self.learner.setting.assumptions
        if is_online(hparams.online, hparams.interval, assumptions.known_boundaries):
            self.importance.mul_(hparams.decay).add_(importance)
            self.anchor.copy_(weights)
        else:
            # A sum of quadratics is one quadratic about their weighted mean, plus a constant. So
            # any number of tasks' anchors take the room and time of one.
            self.importance.add_(importance)
            share = torch.where(self.importance > 0, importance / self.importance, 1)
            self.anchor.lerp_(weights, share)


@register_strategy(name="ewc")
class EWC(Anchoring):
    """Elastic weight consolidation: importance is the Fisher information.

    Kirkpatrick et al. (2017), and online Schwarz et al. (2018).
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(AnchorHParams):
        """The options of EWC."""

        strength: float = option(30.0, _STRENGTH, at_least=0, search=Range(0.01, 10_000, log=True))
        floor: float = option(
            0.0, "The least importance that a consolidation gives a shared weight.", at_least=0
        )

    def measure(self, samples: Samples) -> Tensor:
        fisher = self.learner.flatten(fisher_diagonal(self.learner.policy, samples))
        return torch.maximum(fisher, self.hparams.floor * self.learner.shared_weights())


@register_strategy(name="mas")
class MAS(Anchoring):
    """Memory-aware synapses: importance is the sensitivity of the policy's outputs.

    Aljundi et al. (2018).
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(AnchorHParams):
        """The options of MAS."""

        strength: float = option(0.03, _STRENGTH, at_least=0, search=Range(0.001, 1000, log=True))

    def measure(self, samples: Samples) -> Tensor:
        return self.learner.flatten(output_sensitivity(self.learner.policy, samples))


@register_strategy(name="l2")
class L2(Anchoring):
    """Ties all of the policy's weights to their earlier values equally."""

    @dataclass(frozen=True, kw_only=True)
    class HParams(AnchorHParams):
        """The options of L2."""

        strength: float = option(0.001, _STRENGTH, at_least=0, search=Range(1e-4, 100, log=True))
        samples: int = field(default=1, init=False)

    def measure(self, samples: Samples) -> Tensor:
        return self.learner.shared_weights()
