"""SAC's options."""

from dataclasses import dataclass

from sequoia.core.options import option
from sequoia.methods.off_policy.hparams import OffPolicyHParams


@dataclass(frozen=True, kw_only=True)
class SACHParams(OffPolicyHParams):
    """The options of SAC. `lr` takes a schedule."""

    temperature: float = option(0.2, "The first weight of the entropy bonus.", above=0)
    learn_temperature: bool = option(True, "Move the temperature towards the target entropy.")
    target_entropy: float | None = option(
        None,
        "For each dimension of a Box, in nats; for each branch, as a share of the most that its "
        "legal actions allow. Unset: -1, and 0.2.",
    )
    reward_scale: float = option(1.0, "The strength of the environment's reward.", at_least=0)
    memory: int = option(
        0, "The units of a recurrent memory; 0 for none.", at_least=0, at_most=4096
    )
    sequence_length: int = option(
        16, "With a memory: the steps of each sequence from replay.", at_least=1, at_most=1024
    )
    curiosity: float = option(0.0, "The strength of the curiosity reward; 0 for none.", at_least=0)
    curiosity_gamma: float = option(0.9, "Curiosity's discount.", at_least=0, at_most=0.9999)
    curiosity_features: int = option(32, "The size of curiosity's encoding.", at_least=1)
    curiosity_lr: float = option(0.001, "The learning rate of curiosity's models.", at_least=0)
