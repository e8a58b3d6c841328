"""PQN as a Method."""

from dataclasses import replace

from gymnasium import Space, spaces

from sequoia.methods.on_policy.method import OnPolicyMethod
from sequoia.methods.options import is_path
from sequoia.methods.pqn.agent import PQNAgent, PQNHParams
from sequoia.methods.pqn.iteration import Iteration
from sequoia.methods.registry import register_method
from sequoia.settings import RLSetting

_PUBLISHED_EPS = 1e-8


@register_method(name="pqn")
class PQN(OnPolicyMethod, target_setting=RLSetting):
    """Q-learning on parallel rollouts, with Q(lambda) returns, and no replay or target network.

    Gallici et al. (2024).
    """

    HParams = PQNHParams
    Agent = PQNAgent
    _Iteration = Iteration
    hparams: PQNHParams
    agent: PQNAgent
    preferred_batch_size = 32
    supported_action_spaces = (spaces.Discrete, spaces.MultiDiscrete)

    def _options_for(self, action_space: Space) -> PQNHParams:
        # Not a default of the option, since a user's optimiser may take no `eps`.
        hparams = self.hparams
        is_users = callable(hparams.optimizer) or is_path(hparams.optimizer)
        return hparams if is_users or hparams.eps else replace(hparams, eps=_PUBLISHED_EPS)
