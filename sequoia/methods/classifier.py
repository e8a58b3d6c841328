"""The supervised learner: a gradient step on each batch of the stream."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from sequoia.capture import Capturer
from sequoia.config.options import Range, option
from sequoia.config.schedules import Schedule
from sequoia.core.batches import Observations, Rewards
from sequoia.envs import GymDataLoader
from sequoia.methods import options as shared
from sequoia.methods.agent import Agent
from sequoia.methods.footprint import Footprint, outputs_for, require_room
from sequoia.methods.learner_method import LearnerMethod
from sequoia.methods.networks.heads import DiscreteHead
from sequoia.methods.networks.model import Model, make_encoder
from sequoia.methods.networks.policy import Examples, Minibatch, Samples
from sequoia.methods.networks.users_network import training_mode
from sequoia.methods.registry import register_method
from sequoia.methods.stepper import Rounds, Stepper
from sequoia.methods.terms import Means
from sequoia.settings import SettingView, SLSetting

# With fewer rounds, a hidden task could pass before any memory had taken it in.
_USUAL_HORIZON, _FEWEST_ROUNDS = 32, 100


@dataclass(frozen=True, kw_only=True)
class ClassifierHParams(shared.AgentOptions):
    """The options of Classifier. `lr` takes a schedule."""

    optimizer: Any = option("sgd", shared.OPTIMIZER_HELP)
    lr: Schedule = option(0.03, shared.LR_HELP, at_least=0, search=Range(0.001, 0.3, log=True))
    max_grad_norm: float | None = option(None, f"{shared.GRAD_NORM_HELP} Unset: none.", above=0)
    hidden: tuple[int, ...] = option((100, 100), shared.HIDDEN_HELP, at_least=1, at_most=2**16)
    activation: shared.Activation = option("relu", shared.ACTIVATION_HELP)
    cnn: bool = option(False, shared.CNN_HELP)
    horizon: int | None = option(
        None,
        "Batches in a round. The log, the schedule and the strategies' memories move once a round. "
        f"Unset: {_USUAL_HORIZON}, or a hundredth of a shorter run.",
        at_least=1,
        at_most=10**4,
    )
    gamma: float = field(default=0.0, init=False)
    clip_rewards: float | None = field(default=None, init=False)


class ClassifierAgent(Agent):
    hparams: ClassifierHParams

    @property
    def horizon(self) -> int:
        batches = self.setting.train_steps // self.setting.batch_size
        return self.hparams.horizon or max(1, min(_USUAL_HORIZON, batches // _FEWEST_ROUNDS))

    def require_room(self) -> None:
        hparams, setting, name = self.hparams, self.setting, self.name
        outputs = outputs_for(setting.action_space, self.heads)
        network = Footprint.of_network(self.layout, hparams.hidden, outputs)
        row_bytes = network.row_bytes + self.horizon * self.layout.row_bytes
        batches = {"batch_size": (setting.batch_size, row_bytes)}
        require_room(network, {f"{name}.hidden": hparams.hidden}, batches, setting.device)

    def build_model(self) -> Model:
        model, space = Model(), self.setting.action_space
        model.actor = make_encoder(self.layout, self.hparams)
        model.action_head = DiscreteHead(model.actor.output_size, space, self.heads, gain=1.0)  # type: ignore[arg-type]
        return model

    def open_experience(self) -> dict[str, Any]:
        example = self.policy.completed(Samples(self.layout.example(self.setting.device)))
        return {"experience": self.predict(example), "loss_on": self.loss_on}

    def useful_threads(self) -> int:
        return self.optimizer.useful_threads(self.setting.batch_size)

    @torch.no_grad()
    def predict(self, seen: Samples) -> Examples:
        """Return the rows with the present logits, and the likeliest classes as theirs."""
        policy = self.policy(seen)
        return Examples(**vars(seen), classes=policy.mode(), logits=policy.logits)

    def loss_on(self, examples: Examples) -> Tensor:
        """Return the mean cross-entropy."""
        return -self.policy(examples).log_prob(examples.classes).mean()


class Round(Stepper):
    """For each of its batches: predicts, hears the true classes, and takes a gradient step."""

    def __init__(
        self, agent: ClassifierAgent, env: GymDataLoader, horizon: int, capturer: Capturer
    ) -> None:
        capture = partial(agent.capture_update, capturer=capturer)
        # With less than a batch left, the one step is a short one.
        super().__init__(env, agent.model.action_head, max(horizon, 1), capture)
        self.agent = agent
        self._keeps_examples = len(agent.strategies) > 0
        if self._keeps_examples:
            self._examples = self.over_time(agent.predict(self._samples(self.seen)))
        names = ["accuracy", "loss", "grad_norm", *["penalty"] * self._keeps_examples]
        self._terms = Means(names).to(env.device)

    def run(self, batches: int) -> dict[str, float]:
        self.position.zero_()
        self.collect(batches)
        if self._keeps_examples:
            examples = self._examples.map(lambda each: each[:batches].flatten(0, 1))
            self.agent.strategies.remember(examples)
            self.agent.strategies.after_update(examples)
        return self._terms.take()

    def act(self, observations: Observations) -> Tensor:
        seen = self._samples(observations)
        self.agent.normalized(seen.inputs, learn=True)
        # Held only until `record`, within one step.
        self._predicted = self.agent.predict(seen)
        return self._predicted.classes

    def record(self, rewards: Rewards) -> None:
        # A batch norm cannot train on the one row that may be left at a task's end.
        with training_mode(len(rewards.y) > 1 or self.agent.setting.batch_size == 1):
            self._learn(rewards)

    def _learn(self, rewards: Rewards) -> None:
        agent, predicted = self.agent, vars(self).pop("_predicted")
        examples = Examples(**vars(predicted) | {"classes": rewards.y})
        if self._keeps_examples:
            self.store(vars(self._examples), vars(examples))
        batch = agent.strategies.mix(examples)
        loss = agent.loss_on(batch)
        rows = Minibatch(batch.inputs, batch.labels, batch.masks, actions=batch.classes)
        terms = agent.strategies.descend(loss, [agent.schedules["lr"]], rows)
        accuracy = (predicted.classes == rewards.y).float().mean()
        self._terms.add(torch.stack([accuracy, loss, *terms.values()]))

    def _samples(self, observations: Observations) -> Samples:
        return self.agent.policy.completed(self.agent.learner.samples_of(observations))


@register_method(name="classifier")
class Classifier(LearnerMethod, target_setting=SLSetting):
    """Descends the cross-entropy of each batch. With no strategy, it fine-tunes."""

    HParams = ClassifierHParams
    Agent = ClassifierAgent
    hparams: ClassifierHParams
    agent: ClassifierAgent
    experience = "examples"
    preferred_batch_size = 32
    #: In place of the defaults that suit RL. Every memory has the same size, so that they compare.
    _strategy_defaults: ClassVar = {
        "replay": {"share": 0.5, "memory": 500},
        "agem": {"reference": "learner", "memory": 500, "batch": 128},
        "clone": {"strength": 1, "memory": 500, "batch": 32},
    }

    def configure(self, setting: SettingView) -> None:
        super().configure(setting)
        make = partial(Round, self.agent)
        self._rounds = Rounds(make, self.agent.horizon, self.agent.capturer)

    def _train(self, env: GymDataLoader) -> None:
        agent = self.agent
        while env.steps_left:
            # Each step is a whole update, so the captured one serves a shorter round too.
            whole_batches = env.steps_left // env.num_envs
            round_ = self._rounds.whole_on(env) if whole_batches else self._rounds.next(env)
            batches = min(round_.horizon, whole_batches or 1)
            steps = batches * round_.seen.batch_size
            agent.schedules.advance(steps, ticks=steps)
            agent.log(**round_.run(batches), lr=agent.schedules["lr"])
            agent.setting.checkpoint()
