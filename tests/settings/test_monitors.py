import pytest

from sequoia.methods import RandomMethod
from sequoia.settings import IncrementalRLSetting
from sequoia.settings.monitor import Monitor


def test_every_monitor_hears_of_the_end_though_an_earlier_one_fails():
    heard = []

    class Failing(Monitor):
        def on_end(self, results):
            heard.append("first")
            raise KeyError("mine")

    class Last(Monitor):
        def on_end(self, results):
            heard.append(results.env_steps["train"])

    setting = IncrementalRLSetting(nb_tasks=1, train_steps_per_task=64, max_episode_steps=5)
    with pytest.raises(KeyError, match="mine"):
        setting.apply(RandomMethod(), monitors=[Failing(), Last()])
    assert heard == ["first", 64]
