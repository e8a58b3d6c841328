"""BaseMethod in the Settings: budgets, heads, state and determinism."""

import io

import pytest
import torch

from sequoia import RunError, UsageError
from sequoia.core.batches import Observations
from sequoia.methods import BaseMethod
from sequoia.methods.registry import METHODS
from sequoia.settings import IncrementalRLSetting, MultiTaskRLSetting, TraditionalRLSetting
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import assert_same_state, on_gpu, small, without_times

HEADS = ["actor_critic", "policy"]


class Recorded(BaseMethod):
    """Keeps a copy of its state from before and after each `fit`."""

    def configure(self, setting):
        super().configure(setting)
        self.before, self.after = [], []

    def fit(self, train_env, valid_env):
        self.before.append(copy_of(self))
        self.weights_before_fit = self.agent.optimizer.flat.clone()
        super().fit(train_env, valid_env)
        self.after.append(copy_of(self))


def copy_of(method):
    file = io.BytesIO()
    torch.save(method.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def changed_heads(before, after, tasks):
    name = "model.head.actor.logits.linear.weight"
    return (before[name] != after[name]).view(tasks, -1).any(1).tolist()


def test_it_is_registered():
    assert METHODS.find("base") is BaseMethod


@pytest.mark.covering
@pytest.mark.parametrize("device", ["cpu", on_gpu("cuda")])
@pytest.mark.parametrize(
    ("head", "dataset"), [("actor_critic", "CartPole-v1"), ("policy", "Pendulum-v1")]
)
@pytest.mark.parametrize("name", SETTINGS)
def test_it_trains_on_every_setting_for_exactly_the_budget(name, head, dataset, device):
    options = {"train_steps_per_task": 102, "max_episode_steps": 6, "valid_steps_per_task": 40}
    setting = small(SETTINGS[name], dataset=dataset, device=device, **options)
    method = Recorded(head=head)
    results = setting.apply(method)

    assert results.env_steps["train"] == (200 if setting.assumptions.fits_each_task else 204)
    assert results.env_steps["valid"] == 0
    assert method.model.head.nb_tasks == (2 if setting.assumptions.labels_in_training else 1)
    assert len(results.train_log) == method.agent.optimizer.steps > 0
    for before, after in zip(method.before, method.after, strict=True):
        assert not torch.equal(
            before["model.actor.layers.0.weight"], after["model.actor.layers.0.weight"]
        )
    # Downhill: against the running mean of the gradients.
    optimizer = method.agent.optimizer
    assert (optimizer.flat - method.weights_before_fit) @ optimizer.first_moments < 0
    tensors = [*method.model.parameters(), *method.model.buffers()]
    assert {each.device.type for each in tensors} == {device}


def test_the_optimiser_goes_on_from_task_to_task_and_the_last_steps_count():
    method = Recorded(horizon=5, lr="linear(0.1,0)")
    results = small().apply(method)
    assert_same_state(method.after[0], method.before[1])
    assert method.before[1]["optimizer.second_moments"].sum() > 0
    assert [each["optimizer.steps"] for each in method.after] == [4, 8]
    steps = [20, 40, 60, 64, 84, 104, 124, 128]
    assert [line["env_steps"] for line in results.train_log] == steps
    assert [line["lr"] for line in results.train_log] == pytest.approx(
        [0.1 * (1 - each / 128) for each in [0, *steps[:-1]]]
    )


def test_no_episode_runs_across_the_reset_between_tasks():
    results = small(dataset="Pendulum-v1", max_episode_steps=6).apply(BaseMethod(head="policy"))
    scored = [(line["used_gradients"], line["wasted_gradients"]) for line in results.train_log]
    assert scored == [(24, 0), (20, 4)] * 2


def test_a_task_trains_its_own_head_and_a_mixed_batch_trains_all():
    method = Recorded()
    small(nb_tasks=3).apply(method)
    assert changed_heads(method.before[0], method.after[0], 3) == [True, False, False]
    assert changed_heads(method.before[0], method.after[1], 3) == [True, True, False]
    small(MultiTaskRLSetting, nb_tasks=3, max_episode_steps=4).apply(method)
    assert changed_heads(method.before[0], method.after[0], 3) == [True] * 3


@pytest.mark.parametrize(
    ("setting", "unlabelled"), [(IncrementalRLSetting, 1.5), (TraditionalRLSetting, 0.25)]
)
def test_without_test_labels_the_heads_of_the_latest_fit_act(setting, unlabelled):
    method = BaseMethod()
    small(setting, dataset="Pendulum-v1", max_episode_steps=4).apply(method)
    with torch.no_grad():
        method.model.head.actor.mean.linear.weight.zero_()
        # In halves of Pendulum's range, which is from -2 to 2.
        method.model.head.actor.mean.linear.bias.copy_(torch.tensor([-0.5, 0.75]))
    x = torch.randn(3, 3)
    assert method.get_actions(Observations(x), None).tolist() == [[unlabelled]] * 3
    labelled = Observations(x, task_labels=torch.tensor([1, 0, 1]))
    assert method.get_actions(labelled, None).tolist() == [[1.5], [-1.0], [1.5]]


def test_multihead_can_be_turned_off():
    method = BaseMethod(multihead=False)
    small(MultiTaskRLSetting).apply(method)
    assert method.model.head.actor.logits.linear.out_features == 2


@pytest.mark.parametrize("head", HEADS)
def test_a_seed_fixes_the_run_and_testing_within_a_step_changes_nothing(head):
    class Interrupted(BaseMethod):
        def fit(self, train_env, valid_env):
            send = train_env.send

            def test_then_send(actions):
                self.get_actions(Observations(100 * torch.randn(7, 4)), None)
                return send(actions)

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(train_env, "send", test_then_send)
                super().fit(train_env, valid_env)

    def run(method_class, seed):
        method = method_class(head=head, deterministic=False)
        log = small(max_episode_steps=5, seed=seed).apply(method).train_log
        return without_times(log), method.state_dict()

    (log, state), (same_log, same_state) = run(BaseMethod, 0), run(Interrupted, 0)
    assert log == same_log
    assert_same_state(state, same_state)
    assert log != run(BaseMethod, 1)[0]


@pytest.mark.parametrize("deterministic", [True, False])
def test_test_actions_are_sampled_only_when_asked(deterministic):
    method = BaseMethod(deterministic=deterministic)
    small().apply(method)
    actions = method.get_actions(Observations(torch.zeros(100, 4)), None)
    assert len(actions.unique()) == (1 if deterministic else 2)


@pytest.mark.parametrize("head", HEADS)
def test_a_loaded_state_trains_on_exactly_as_the_saved_one_did(head):
    setting, original = small(max_episode_steps=5), Recorded(head=head)
    setting.apply(original)

    class Resumed(BaseMethod):
        def on_task_switch(self, task_id):
            if task_id == 1:
                tensors = [*self.model.parameters(), *self.model.buffers()]
                for each in tensors:
                    each.detach().zero_()
                addresses = [each.data_ptr() for each in tensors]
                self.load_state_dict(original.after[0])
                tensors = [*self.model.parameters(), *self.model.buffers()]
                assert [each.data_ptr() for each in tensors] == addresses

    resumed = Resumed(head=head)
    setting.apply(resumed)
    assert_same_state(resumed.state_dict(), original.after[1])


def test_divergence_stops_the_run():
    with pytest.raises(RunError, match="diverged at step"):
        small().apply(BaseMethod(lr=1e30, horizon=2))


def test_a_misspelt_head_is_named():
    with pytest.raises(UsageError, match="Did you mean 'policy'"):
        BaseMethod(head="polcy")
