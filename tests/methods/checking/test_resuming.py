import pytest

from sequoia import UsageError
from sequoia.methods import PPO, Strategy, check_method
from sequoia.settings import IncrementalRLSetting


class Fading(Strategy):
    """Shrinks the weights less at each update, by a count that it keeps in a buffer."""

    def configure(self):
        self.updates = self.scalar(0)

    def after_update(self, samples):
        self.updates += 1
        self.learner.set_weights(self.learner.weights() * (1 - 0.1 / self.updates))


class Forgetful(Fading):
    def configure(self):
        self.updates = 0


def check(strategy):
    def make():
        return PPO(horizon=4, epochs=1, minibatches=1, hidden=[4], strategies=[strategy()])

    options = {"batch_size": 2, "train_steps_per_task": 24, "max_episode_steps": 4}
    return check_method(make, dataset="CartPole-v1", settings=[IncrementalRLSetting], **options)


def test_state_that_a_checkpoint_would_lose_is_found():
    assert "resume" in str(check(Fading))
    with pytest.raises(UsageError, match=r"After a resume, .* came out differently"):
        check(Forgetful)
