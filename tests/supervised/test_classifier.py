"""The classifier and its strategies, against plain PyTorch and their formulas."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from sequoia import UsageError
from sequoia.experiments import run_in_folder
from sequoia.experiments.config_files import choose_method
from sequoia.methods import PPO, BaseMethod, Classifier, Replay, Strategy
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import (
    ContinualSLSetting,
    DiscreteTaskAgnosticSLSetting,
    IncrementalRLSetting,
    IncrementalSLSetting,
    TaskIncrementalSLSetting,
    TraditionalSLSetting,
)
from tests.experiments.breaks import Crash, CrashAfter
from tests.helpers import Scripted, assert_same_state, on_gpu, without_times
from tests.supervised.toys import blobs, toy

#: They take fragments, or a second minibatch.
REFUSED = ("clear", "c_chain")
MEMORIES = "replay+agem+der+er_ace+lwf+ewc+si"


def made(strategies="", **options):
    choice = choose_method("+".join(filter(None, ["classifier", strategies])))
    return choice.build({"classifier.hidden": [16], "classifier.horizon": 4} | options)


def plain_copy(method):
    model = method.agent.model
    return copy.deepcopy(nn.Sequential(*model.actor.layers, model.action_head.linear))


def test_it_takes_the_steps_of_a_plain_pytorch_loop():
    method = made()
    toy().apply(Scripted(lambda view, *_: method.configure(view)))
    network = plain_copy(method)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.03)

    def fit(view, train_env, valid_env):
        for seen in train_env:
            logits = network(seen.x)
            optimizer.zero_grad()
            functional.cross_entropy(logits, train_env.send(logits.argmax(1)).y).backward()
            optimizer.step()

    expected = toy().apply(Scripted(fit, lambda seen: network(seen.x).argmax(1)))
    results = toy().apply(method)
    torch.testing.assert_close(plain_copy(method).state_dict(), network.state_dict())
    assert results.test_returns[1:] == expected.test_returns[1:]
    assert results.training_curves == expected.training_curves
    assert results.costs["gradient_steps"] == 3 * 21


class Watching(Strategy):
    """Calls `check(network, rows, loss, penalty)` in each gradient step of the last task."""

    order = 1

    def penalty(self):
        learner, (watched, _) = self.learner, self.method.strategies
        if learner.task == 2:
            state = watched.random.generator.get_state()
            penalty = watched.penalty()
            watched.random.generator.set_state(state)
            self.check(plain_copy(self.method), learner.minibatch, learner.loss, penalty)
            self.checks += 1


def watch(name, check, kind=IncrementalSLSetting, **options):
    watching, watched = Watching(), STRATEGIES.find(name)(**options)
    method = Classifier(hidden=[16], horizon=4, strategies=[watched, watching])
    vars(watching).update(method=method, check=lambda *x: check(method.strategies[0], *x), checks=0)
    toy(kind).apply(method)
    assert watching.checks == 21


def cross_entropy(network, kept):
    return functional.cross_entropy(network(kept.inputs[0]), kept.classes)


def test_der_adds_the_error_of_the_logits_and_half_a_second_draws_loss():
    def check(der, network, rows, loss, penalty):
        first, second = der.draw(), der.draw()
        error = functional.mse_loss(network(first.inputs[0]), first.logits)
        torch.testing.assert_close(penalty, error + 0.5 * cross_entropy(network, second))

    watch("der", check)


def test_er_ace_leaves_absent_old_classes_out_of_the_incoming_loss():
    come = {0, 1, 2, 3}

    def check(ace, network, rows, loss, penalty):
        come.update(present := {*rows.actions.tolist()})
        logits = network(rows.inputs[0])
        logits[:, sorted(come - present)] = -torch.inf
        torch.testing.assert_close(loss, functional.cross_entropy(logits, rows.actions))
        torch.testing.assert_close(penalty, cross_entropy(network, ace.draw()))

    watch("er_ace", check)


def test_lwf_distils_the_old_classes_at_a_temperature_of_2():
    teachers = []

    def check(lwf, network, rows, loss, penalty):
        teachers.append(network)
        old, new = ((x(rows.inputs[0])[:, :4] / 2).log_softmax(1) for x in (teachers[0], network))
        torch.testing.assert_close(penalty, (old.exp() * (old - new)).sum(1).mean())

    watch("lwf", check)


def test_replay_adds_as_many_old_examples_and_drops_no_new_one():
    sizes = []

    def check(replay, network, rows, loss, penalty):
        sizes.append(rows.batch_size)
        assert (rows.actions[rows.batch_size // 2 :] >= 4).all()

    watch("replay", check)
    assert sizes == [8] * 20 + [4]


@pytest.mark.parametrize("name", ["replay", "der", "er_ace", "agem"])
def test_a_memory_keeps_the_classes_that_fine_tuning_forgets(name):
    setting = toy(dataset=blobs(120), batch_size=8)
    plain, kept = (setting.apply(made(x, **{"classifier.lr": 0.2})) for x in ("", name))
    assert kept.objective > max(0.9, plain.objective + 0.1)


@pytest.mark.parametrize("name", sorted({*STRATEGIES.names()} - {*REFUSED}))
def test_every_strategy_that_makes_sense_takes_it(name):
    # One grows its steps from nearly nothing, and the other spends half of a task on distilling.
    epochs = 12 if name in ("trac", "progress_compress") else 1
    setting = toy(TaskIncrementalSLSetting, nb_tasks=2, epochs_per_task=epochs, batch_size=8)
    results = setting.apply(made(name, **{"classifier.lr": 0.2}))
    assert min(row[task] for task, row in enumerate(results.objective_matrix)) > 0.9
    assert all("penalty" in line for line in results.train_log)


def test_what_cannot_work_is_refused_with_the_reason():
    for setting, method, message in (
        (toy(), made("clear"), "fragments"),
        (toy(), made("c_chain"), "second minibatch"),
        (toy(), made("packnet"), "labels in testing"),
        (toy(), Classifier(strategies=[Replay(share=1)]), "share is at most"),
        (toy(TaskIncrementalSLSetting), made("lwf", **{"classifier.multihead": True}), "one head"),
        (IncrementalRLSetting(), PPO(strategies=[STRATEGIES.find("der")()]), "classifier"),
    ):
        with pytest.raises(UsageError, match=message):
            setting.apply(method)


# A task has seven whole batches and a short one.
@pytest.mark.parametrize("horizon", [4, 32])
@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
def test_replays_give_the_eager_run(backend, device, horizon):
    methods = [made(MEMORIES, **{"classifier.horizon": horizon}) for _ in range(2)]
    eager, replayed = (
        toy(backend=each, device=device, task_kind="permuted", nb_tasks=2, batch_size=16).apply(
            method
        )
        for each, method in zip(("eager", backend), methods, strict=True)
    )
    assert replayed.backend == backend
    assert_same_state(*(each.state_dict() for each in methods))
    assert without_times(replayed.train_log) == without_times(eager.train_log)
    assert replayed.training_curves == eager.training_curves


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("options", [{}, {"kind": ContinualSLSetting, "eval_every": 82}])
def test_a_broken_run_resumes_exactly(options, tmp_path):
    def run(folder, **more):
        method = made(MEMORIES)
        return method, run_in_folder(toy(**options), method, tmp_path / folder, **more)

    whole, expected = run("whole")
    with pytest.raises(Crash):
        run("broken", monitors=[CrashAfter(140)], checkpoint_every=16)
    method, results = run("broken")
    assert results == expected
    assert_same_state(method.state_dict(), whole.state_dict())


def test_base_learns_to_classify():
    assert toy(TraditionalSLSetting, epochs_per_task=2).apply(BaseMethod()).objective > 0.95


def test_a_memory_has_an_effect_on_a_stream_of_few_batches():
    setting = toy(DiscreteTaskAgnosticSLSetting, dataset=blobs(48), batch_size=8)
    plain, kept = (setting.apply(Classifier(lr=0.2, strategies=x)) for x in ([], [Replay()]))
    assert kept.objective > plain.objective + 0.1


def test_ders_error_is_a_mean_over_the_classes_of_each_examples_task():
    def check(der, network, rows, loss, penalty):
        kept = der.draw()
        errors = (network(kept.inputs[0]) - kept.logits)[kept.masks]
        torch.testing.assert_close(penalty, errors.square().mean())

    watch("der", check, TaskIncrementalSLSetting, beta=0)


def test_er_ace_and_replay_train_alike_in_either_order():
    first, second = (toy().apply(made(each)) for each in ("er_ace+replay", "replay+er_ace"))
    assert without_times(first.train_log) == without_times(second.train_log)


def test_a_batch_norm_outlasts_a_last_batch_of_one_row():
    method = Classifier(network=lambda space: nn.Sequential(nn.Linear(12, 8), nn.BatchNorm1d(8)))
    assert toy(batch_size=27).apply(method).costs["gradient_steps"] == 3 * 4


def test_classes_that_no_number_of_tasks_divides_are_refused():
    with pytest.raises(UsageError, match="The 5 classes make no 2 to 5 equal tasks"):
        toy(nb_tasks=None, class_order=[0, 1, 2, 3, 4]).apply(made())
