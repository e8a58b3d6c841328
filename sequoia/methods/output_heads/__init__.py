"""Output heads: from an encoder's representations to actions, and from rewards to a loss."""

from sequoia.methods.output_heads.actor_critic_head import ActorCriticHead
from sequoia.methods.output_heads.forward_pass import ForwardPass
from sequoia.methods.output_heads.policy_head import PolicyHead

__all__ = ["ActorCriticHead", "ForwardPass", "PolicyHead"]
