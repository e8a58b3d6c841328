"""What each supervised Setting shows a Method, and when."""

from collections import Counter

import pytest
import torch

from sequoia import Method, Setting, UsageError
from sequoia.methods import PPO, Classifier, RandomMethod
from sequoia.settings import (
    ClassIncrementalSetting,
    ContinualSLSetting,
    DomainIncrementalSLSetting,
    IncrementalRLSetting,
    IncrementalSLSetting,
    TaskIncrementalSLSetting,
)
from sequoia.settings.sl.tree import SETTINGS
from tests.helpers import Scripted
from tests.supervised.toys import FIRST_TEST_ID, NUMBERED, TEST_SIZES, TRAIN_SIZES, toy

#: What `on_task_switch` is told, and whether training and testing show labels.
PROMISES = {
    "continual_sl": ([], False, False),
    "discrete_task_agnostic_sl": ([], False, False),
    "incremental_sl": ([0, 1, 2], True, False),
    "domain_incremental_sl": ([0, 1, 2], True, False),
    "task_incremental_sl": ([0, 1, 2], True, True),
    "traditional_sl": ([None], True, False),
    "multi_task_sl": ([None], True, True),
}
TRAIN_CLASSES = NUMBERED[0].tensors[1]


class Spy(Method, target_setting=Setting):
    """It always predicts 0."""

    def configure(self, setting):
        self.view, self.switches, self.fits, self.tested = setting, [], [], []

    def on_task_switch(self, task_id):
        self.switches.append(task_id)

    def fit(self, train_env, valid_env):
        assert list(valid_env) == []
        self.fits.append([])
        announced = len(train_env)
        for seen in train_env:
            assert torch.equal(train_env.reset()[0].x, seen.x)
            rewards = train_env.send(torch.zeros(seen.batch_size, dtype=torch.int64))
            self.fits[-1].append((seen, rewards.y))
        assert len(self.fits[-1]) == announced
        self.after = train_env.observe()
        assert {*ids_of([self.after])} <= {*ids_of(seen for seen, _ in self.fits[-1])}

    def get_actions(self, observations, action_space):
        self.tested.append(observations)
        return torch.zeros(observations.batch_size, dtype=torch.int64)


def ids_of(batches):
    return [int(each) for seen in batches for each in seen.x[:, 0]]


def run(name, **options):
    spy = Spy()
    return spy, toy(SETTINGS[name], dataset=NUMBERED, **options).apply(spy)


@pytest.mark.parametrize("name", SETTINGS)
def test_labels_boundaries_and_classes_come_as_promised(name):
    switches, in_training, in_testing = PROMISES[name]
    epochs = 1 if name == "continual_sl" else 2
    spy, results = run(name, epochs_per_task=epochs)
    assert spy.switches == switches
    assert len(spy.fits) == max(1, len(switches))
    assert spy.view.nb_tasks == (3 if in_training else None)

    batches = [each for fit in spy.fits for each in fit]
    for seen, told in batches:
        classes = TRAIN_CLASSES[ids_of([seen])]
        assert torch.equal(told, classes % 2 if name == "domain_incremental_sl" else classes)
    for batch, shown in [
        *((x, in_training) for x, _ in batches),
        *((x, in_testing) for x in spy.tested),
    ]:
        tasks = batch.x[:, 1].long() // 2
        assert batch.task_labels.tolist() == tasks.tolist() if shown else batch.task_labels is None
        if in_testing:
            assert torch.equal(batch.action_mask, torch.arange(6) // 2 == tasks[:, None])
        else:
            assert batch.action_mask is None

    served = ids_of(seen for seen, _ in batches)
    assert Counter(served) == dict.fromkeys(range(sum(TRAIN_SIZES)), epochs)
    tasks = (TRAIN_CLASSES[served] // 2).tolist()
    is_mixed = name in ("continual_sl", "traditional_sl", "multi_task_sl")
    assert (tasks != sorted(tasks)) == is_mixed
    for seen in spy.tested:
        ids = ids_of([seen])
        assert ids != sorted(ids) == list(range(FIRST_TEST_ID, FIRST_TEST_ID + sum(TEST_SIZES)))
    assert results.env_steps["train"] == len(served)


@pytest.mark.parametrize("name", ["incremental_sl", "traditional_sl"])
def test_an_epoch_ends_before_an_example_comes_again(name):
    spy, _ = run(name, epochs_per_task=2)
    for fit in spy.fits:
        ids = ids_of(seen for seen, _ in fit)
        first, second = ids[: len(ids) // 2], ids[len(ids) // 2 :]
        assert first != second
        assert sorted(first) == sorted(second) == sorted({*ids})


def test_accuracies_are_those_worked_by_hand():
    _, results = run("domain_incremental_sl")
    assert results.objective_matrix[-1] == pytest.approx([3 / 8, 4 / 8, 2 / 8])
    online = (11 / 25 + 9 / 21 + 17 / 27) / 3
    assert results.metrics["online_performance"] == pytest.approx(online)
    assert results.metrics["cl_score"] == pytest.approx(0.3 * online + 0.4 * 0.375 + 0.3)
    assert results.task_starts == [0, 25, 46]
    assert "test accuracy" in results.summary()


def test_the_class_order_makes_the_tasks():
    spy, results = run("domain_incremental_sl", class_order="[5, 0, 3, 1]", nb_tasks=2)
    assert results.tasks == [{"classes": [5, 0]}, {"classes": [3, 1]}]
    told = {
        int(x[1]): int(y) for fit in spy.fits for o, ys in fit for x, y in zip(o.x, ys, strict=True)
    }
    assert told == {5: 0, 0: 1, 3: 0, 1: 1}
    orders = [toy(class_order="shuffled", seed=seed).tasks.classes for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert sorted(each for task in orders[2] for each in task) == list(range(6))


def test_a_task_has_one_permutation_in_training_and_testing():
    spy, _ = run("task_incremental_sl", task_kind="permuted", nb_tasks=4)
    found = [set() for _ in range(4)]
    for seen in [*(seen for fit in spy.fits for seen, _ in fit), *spy.tested]:
        for x, task in zip(seen.x, seen.task_labels, strict=True):
            found[task].add((int(x.argmin()), int((x % 1).argmax())))
    assert found[0] == {(2, 1)}
    assert [len(each) for each in found] == [1] * 4
    assert len(set.union(*found)) > 1


def test_a_blur_mixes_as_many_examples_as_its_closed_form():
    pair = torch.utils.data.TensorDataset(torch.zeros(8000, 1), torch.arange(4).repeat(2000))
    setting = ContinualSLSetting(dataset=(pair, pair), nb_tasks=2)
    tasks = setting.tasks.order(setting.data.train, 0, mixed=False, blur=0.1)[:, 1]
    # The integral of the normal tail is the deviation over the root of two pi.
    assert int(tasks[:4000].sum()) == pytest.approx(400 / (2 * torch.pi) ** 0.5, rel=0.2)


def test_the_budget_holds_and_wrong_predictions_are_refused():
    def fit(view, train_env, valid_env):
        with pytest.raises(UsageError, match="outside Discrete"):
            train_env.send([0, 1, 2, 6])
        while train_env.steps_left:
            following, *_ = train_env.step(train_env.action_space.sample())
            assert following.batch_size == (min(4, train_env.steps_left) or 4)
        with pytest.raises(UsageError, match="budget has 0"):
            train_env.send([0] * 4)

    assert toy().apply(Scripted(fit)).env_steps["train"] == 6 * 41


def test_where_methods_apply():
    assert ClassIncrementalSetting is IncrementalSLSetting
    assert all(
        RandomMethod.is_applicable(x) and Classifier.is_applicable(x) for x in SETTINGS.values()
    )
    assert not Classifier.is_applicable(IncrementalRLSetting)
    with pytest.raises(UsageError, match="It is for RLSetting"):
        toy().apply(PPO())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nb_tasks": 4}, "does not divide the 6 classes"),
        ({"increment": 3}, r"nb_tasks \* increment"),
        ({"class_order": [0, 0, 1]}, "each once"),
        ({"class_order": [0, 6]}, "classes 0 to 5"),
        ({"task_kind": "permuted", "increment": 2}, "increment is for split"),
        ({"blur": 0.2}, "sharp boundaries"),
        ({"kind": ContinualSLSetting, "epochs_per_task": 2}, "one pass"),
        ({"kind": TaskIncrementalSLSetting, "nb_tasks": 6}, "give every answer away"),
        ({"kind": DomainIncrementalSLSetting, "nb_tasks": 6}, "give every answer away"),
        ({"dataset": "mnsit"}, "Did you mean 'mnist'"),
        ({"dataset": NUMBERED[0]}, "pair of torch"),
        ({"eval_every": 1000}, "training ends at 246"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        toy(**options)
