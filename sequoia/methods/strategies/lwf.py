"""Learning without forgetting."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.config.options import Range, option
from sequoia.core.errors import UsageError
from sequoia.methods.networks.distributions import Categorical
from sequoia.methods.networks.policy import Examples, Samples
from sequoia.methods.strategies.periodic import AtTaskEnds, PeriodicHParams
from sequoia.methods.strategies.strategy import register_strategy


@register_strategy(name="lwf")
class LwF(AtTaskEnds):
    """Learning without forgetting: distils the earlier model's classes on the present inputs.

    Li and Hoiem (2016).
    """

    needs_experience = ("examples",)

    @dataclass(frozen=True, kw_only=True)
    class HParams(PeriodicHParams):
        """The options of LwF."""

        strength: float = option(
            1.0, "The weight of the distillation.", at_least=0, search=Range(0.1, 100, log=True)
        )
        temperature: float = option(2.0, "What both models' logits are divided by.", above=0)

    def configure(self) -> None:
        super().configure()
        if self.learner.policy.head.heads > 1:
            raise UsageError("lwf distils the classes of one head. Set multihead to false.")
        self.strength = self.scalar(self.hparams.strength)
        self.teacher = nn.Buffer(self.learner.weights())
        #: The classes that have come so far, and those that the teacher was trained on.
        self.seen, self.old = (
            nn.Buffer(torch.zeros(self.learner.policy.head.vector_size, dtype=torch.bool))
            for _ in range(2)
        )

    def remember(self, experience: Examples) -> None:  # type: ignore[override]
        self.seen.index_fill_(0, experience.classes, True)

    def penalty(self) -> Tensor:
        learner, rows = self.learner, self.learner.minibatch
        assert rows is not None
        # With no old class yet, both distributions are uniform and constant.
        samples = Samples(rows.inputs, rows.labels, self.old.expand(rows.batch_size, -1))
        teacher, student = (
            Categorical(each.logits / self.hparams.temperature)  # type: ignore[union-attr]
            for each in (learner.policy_at(self.teacher, samples), learner.policy(samples))
        )
        return self.strength * student.kl_from(teacher.packed()).mean()

    def act(self) -> None:
        self.teacher.copy_(self.learner.weights())
        self.old.copy_(self.seen)
