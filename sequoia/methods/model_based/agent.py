"""SAC's agent with an ensemble that is fitted to its replay, and the options for that."""

from dataclasses import dataclass, field
from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor

from sequoia.config.options import option
from sequoia.core.errors import NotApplicable, UsageError
from sequoia.methods.footprint import Footprint, require_room
from sequoia.methods.model_based.ensemble import HELD_OUT_OF, Ensemble, Examples, Fitter, slots_in
from sequoia.methods.off_policy import hparams as shared
from sequoia.methods.off_policy.replay import Transitions
from sequoia.methods.sac.agent import SACAgent
from sequoia.methods.sac.hparams import SACHParams
from sequoia.methods.strategies.learner import Forgetful

MODEL_WARMUP_STEPS = 400
FIT_INTERVAL_HELP = "Real steps between two fits of the models."


@dataclass(frozen=True, kw_only=True)
class ModelHParams(SACHParams):
    updates_per_step: float = option(8.0, shared.UPDATES_HELP, above=0, at_most=1000)
    warmup_steps: int | None = option(
        None, shared.WARMUP_HELP.format(MODEL_WARMUP_STEPS), at_least=0
    )
    ensemble: int = option(7, "Models in the ensemble.", at_least=1, at_most=256)
    elites: int = option(5, "The models with the lowest held-out loss, which are used.", at_least=1)
    model_hidden: tuple[int, ...] = option(
        (64, 64), "The widths of each model's layers.", at_least=1, at_most=2**14
    )
    model_lr: float = option(0.003, "The models' learning rate.", at_least=0)
    model_batch: int = option(128, "Transitions in each model's gradient step.", at_least=1)
    model_interval: int = option(200, FIT_INTERVAL_HELP, at_least=1)
    model_epochs: int = option(40, "The most epochs of a fit.", at_least=1)
    model_patience: int = option(
        5, "A fit stops after so many epochs in which no model improves.", at_least=1
    )
    # The model predicts a vector from a vector.
    cnn: bool = field(default=True, init=False)
    cnn_filters: int | None = field(default=None, init=False)
    memory: int = field(default=0, init=False)
    sequence_length: int = field(default=1, init=False)
    curiosity: float = field(default=0.0, init=False)
    curiosity_gamma: float = field(default=0.0, init=False)
    curiosity_features: int = field(default=1, init=False)
    curiosity_lr: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elites > self.ensemble:
            raise UsageError(f"elites is {self.elites}, but the ensemble has {self.ensemble}.")


_MOST_HELD_OUT = 5000


class ModelAgent(SACAgent):
    """Fits the ensemble before the first update on a new replay, then every `model_interval`."""

    fewest_steps = HELD_OUT_OF

    def require_room(self) -> None:
        super().require_room()
        hparams, name, state = self.hparams, self.name, self.layout.vector_size
        member = Footprint.of_layers(state, *hparams.model_hidden, 2 * state)
        footprint = hparams.ensemble * member
        sizes = {f"{name}.{each}": getattr(hparams, each) for each in ("model_hidden", "ensemble")}
        batches = {
            f"{name}.{option}": (getattr(hparams, option), members * member.row_bytes)
            for option, members in self.model_batches().items()
        }
        require_room(footprint, sizes, batches, self.setting.device)

    def model_batches(self) -> dict[str, int]:
        """Return the options that size the models' batches, and the members that read each."""
        return {"model_batch": self.hparams.ensemble}

    def build_other_parts(self) -> list[Forgetful]:
        hparams, space = self.hparams, self.setting.observation_space.x
        if self.layout.count > 1 or not _is_continuous(space):
            raise NotApplicable(
                f"{self.name} models observations that are vectors of real numbers, unlike {space}."
            )
        forgetful = super().build_other_parts()
        state = self.layout.vector_size
        causes = state + self.model.action_head.vector_size + (self.heads > 1) * self.heads
        self.ensemble = Ensemble(
            state, causes, hparams.model_hidden, hparams.ensemble, hparams.elites
        )
        self.fitter = Fitter(self.ensemble, _ReplayData(self), hparams, self.setting.capture)
        #: `counts.in_replay` at the last fit, or 0 if the model has yet to see this replay.
        self._fitted_at = 0
        self._fit_terms: dict[str, float] = {}
        return [*forgetful, self.ensemble, _Refit(self)]

    def causes_of(self, states: Tensor, actions: Tensor, labels: Tensor) -> Tensor:
        """Return the model's inputs. It reads labels only where the policy does."""
        parts = [states, self.model.action_head.as_vector(actions)]
        if self.heads > 1:
            parts.append(labels[:, None] == torch.arange(self.heads, device=labels.device))
        return torch.cat([each.float() for each in parts], 1)

    def examples_of(self, steps: Transitions) -> Examples:
        (states,), (next_states,) = steps.inputs, steps.next_inputs
        outcomes = torch.cat([next_states - states, self.rewards_of(steps)[:, None]], 1)
        causes = self.causes_of(states, steps.actions, steps.labels)
        return Examples(causes, outcomes, steps.terminated)

    def remember(self, recency: Tensor) -> None:
        # What a strategy keeps, the model trains on. So it must get no row that is held out.
        slots = self.replay.slots_of(recency)
        super().remember(recency[slots != slots_in(slots // HELD_OUT_OF, 0)])

    def before_updates(self) -> None:
        fresh = self.counts.in_replay - self._fitted_at
        if not self._fitted_at or fresh >= self.hparams.model_interval:
            self.ensemble.observe(self.examples_of(self.replay.latest(fresh)))
            _, self._fit_terms = self.fitter.fit()
            self._fitted_at = self.counts.in_replay
            self.after_fit()

    def after_fit(self) -> None:
        """Use the newly fitted model."""

    def forget_fit(self) -> None:
        """Have the model fitted before the next update."""
        self._fitted_at = 0

    def clear_replay(self) -> None:
        super().clear_replay()
        self.forget_fit()

    def take_terms(self) -> dict[str, float]:
        terms, self._fit_terms = self._fit_terms, {}
        return super().take_terms() | terms

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"fit": [self._fitted_at, dict(self._fit_terms)]}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self._fitted_at, self._fit_terms = state["fit"]


@dataclass(frozen=True)
class _Refit:
    agent: ModelAgent

    def forget(self) -> None:
        self.agent.forget_fit()


@dataclass(frozen=True)
class _ReplayData:
    agent: ModelAgent

    def __len__(self) -> int:
        return len(self.agent.replay)

    def training_examples(self, count: int) -> Examples:
        agent, replay, random = self.agent, self.agent.replay, self.agent.random
        runs = random.below(replay.extent[1] * replay.num_envs // HELD_OUT_OF, count)
        slots = slots_in(runs, 1 + random.integers(HELD_OUT_OF - 1, count))
        # Whatever a strategy has the policy train on, the model must know of too.
        return agent.examples_of(agent.strategies.mix(replay.at(slots[:, None])).flat())

    def held_out_examples(self) -> Examples:
        runs = self.agent.random.permutation(len(self) // HELD_OUT_OF)[:_MOST_HELD_OUT]
        return self.agent.examples_of(self.agent.replay.at(slots_in(runs, 0)))


def _is_continuous(space: Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(_is_continuous, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box)
