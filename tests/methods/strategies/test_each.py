"""What each strategy promises."""

import pytest
import torch

from sequoia import UsageError
from sequoia.core.batches import Observations
from sequoia.methods import EWC, L2, Reset, Strategy
from sequoia.methods.networks.policy import Samples
from sequoia.methods.ops.dormancy import dormant_units
from sequoia.settings import (
    DiscreteTaskAgnosticRLSetting,
    IncrementalRLSetting,
    TaskIncrementalRLSetting,
)
from tests.helpers import small
from tests.methods.strategies.runs import LEARNERS, NAMES, stack_of, strategy, train, weights_of


class Witness(Strategy):
    """Keeps what `look` returns at the start and the end of each task."""

    order = 3

    def __init__(self, look):
        super().__init__()
        self.look, self.at_starts, self.at_ends = look, [], []

    def begin_task(self):
        self.at_starts.append(self.look(self.learner))

    def end_task(self):
        self.at_ends.append(self.look(self.learner))


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def gradient_of(penalty, learner):
    weights = learner.optimizer.weights
    return learner.flatten(dict(zip(weights, torch.autograd.grad(penalty, weights), strict=True)))


@pytest.mark.parametrize("online", [False, True])
def test_ewc_pulls_as_the_published_penalties_do(online):
    class Keeping(EWC):
        def measure(self, samples):
            kept.append((super().measure(samples), self.learner.weights()))
            return kept[-1][0]

    kept, ewc = [], Keeping(strength=3, online=online, decay=0.5)
    train("ppo", [ewc], nb_tasks=3)
    learner = ewc.learner
    learner.set_weights(learner.weights() + noise(len(ewc.anchor)))
    now = learner.weights().detach()
    if online:
        expected = 3 * (kept[0][0] / 4 + kept[1][0] / 2 + kept[2][0]) * (now - kept[2][1])
    else:
        expected = 3 * sum(fisher * (now - anchor) for fisher, anchor in kept)
    torch.testing.assert_close(gradient_of(ewc.penalty(), learner), expected)
    in_policy = learner.mask_of(learner.policy.parameters())
    assert expected[in_policy].abs().max() > 0.1
    assert not expected[~in_policy].any()


def test_l2_leaves_later_tasks_own_heads_free():
    l2 = L2()
    train("ppo", [l2], options={"multihead": True}, nb_tasks=2)
    parts = l2.learner.split(l2.importance)
    assert not parts[l2.learner.policy.head.linear.weight].any()
    assert (parts[l2.learner.policy.encoder.layers[0].weight] == 2).all()


def test_l2_init_pulls_all_weights_to_the_first_ones():
    l2_init, witness = strategy("l2_init", strength=0.3), Witness(lambda each: each.weights())
    method, _ = train("ppo", [l2_init, witness])
    expected = 0.3 * (weights_of(method) - witness.at_starts[0])
    torch.testing.assert_close(gradient_of(l2_init.penalty(), l2_init.learner), expected)


def test_the_memory_gives_each_task_an_equal_share():
    clone = strategy("clone", memory=2000)
    train("ppo", [clone], IncrementalRLSetting, nb_tasks=4)
    shares = clone.memory.samples.labels.bincount() / 2000
    torch.testing.assert_close(shares, torch.full((4,), 0.25), rtol=0, atol=0.04)


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_memory_holds_raw_observations_and_the_outputs_at_the_tasks_end(learner):
    clone = strategy("clone")
    tasks = [{"offsets": [100] * 16}]
    train(learner, [clone], options={"normalize_observations": True}, train_task_schedule=tasks)
    assert (clone.memory.samples.inputs[0] - 100).abs().max() < 10
    torch.testing.assert_close(clone.learner.policy(clone.memory.samples).packed(), clone.targets)


def test_recent_samples_span_the_second_half_of_a_task():
    clone = strategy("clone", memory=16)
    train("ppo", [clone], nb_tasks=1, train_steps_per_task=320)
    for update in range(10):
        samples = clone.learner.policy.completed(Samples((torch.full((32, 16), float(update)),)))
        clone.recent.add(samples, 160, clone.random)
    assert set(clone.recent.samples.inputs[0][:, 0].tolist()) == {6, 7, 8, 9}


@pytest.mark.parametrize("sign", [1, -1])
def test_agem_projects_only_a_gradient_that_would_hurt_the_memory(sign):
    agem = strategy("agem", strength=1)
    train("ppo", [agem])
    learner, state = agem.learner, agem.random.get_extra_state()
    learner.set_weights(learner.weights() + 0.3 * noise(len(learner.weights())))
    weights = list(learner.policy.parameters())
    parts = torch.autograd.grad(agem.divergence(), weights)
    reference = learner.flatten(dict(zip(weights, parts, strict=True)))
    across = noise(len(reference))
    across -= across @ reference / (reference @ reference) * reference

    agem.random.set_extra_state(state)
    edited = agem.edit_gradient(across + sign * reference)
    torch.testing.assert_close(edited, across + reference if sign > 0 else across)


@pytest.mark.covering
@pytest.mark.parametrize("others", [[], [name for name in NAMES if name != "packnet"]])
@pytest.mark.parametrize("dataset", ["CartPoleSensors-v1", "PendulumSensors-v1"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_packnets_outputs_for_earlier_tasks_never_change(learner, dataset, others):
    def outputs(view):
        seen = []

        def choose(policy):
            seen.append(policy.packed())
            return policy.mode()

        for task in range(min(view.task + 1, 3)):
            samples = view.samples_of(Observations(noise(9, 16), torch.full((9,), task)))
            stack_of(method).as_tested(samples, lambda policy, rows: choose(policy(rows)))
            yield seen[-1]

    witness = Witness(lambda view: list(outputs(view)))
    strategies = [strategy("packnet"), *map(strategy, others), witness]
    method = LEARNERS[learner](strategies=strategies, normalize_observations=True)
    results = small(TaskIncrementalRLSetting, dataset=dataset, nb_tasks=3).apply(method)
    final = list(outputs(witness.learner))
    for task in range(3):
        assert torch.equal(witness.at_ends[task][task], final[task])
        assert results.test_returns[task + 1][task] == results.test_returns[-1][task]
    assert not torch.equal(final[0], final[1])


def test_packnet_shares_each_layer_out_equally_and_keeps_the_largest():
    packnet = strategy("packnet", retrain=0)
    first_layer = Witness(lambda view: view.policy.encoder.layers[0].weight.clone())
    train("ppo", [packnet, first_layer], nb_tasks=4)
    owners = packnet.learner.split(packnet.owners)[packnet.learner.policy.encoder.layers[0].weight]
    assert owners.flatten().bincount().tolist() == [32] * 4

    train("ppo", [whole := Witness(first_layer.look)], nb_tasks=4)
    sizes = whole.at_ends[0].abs()
    assert sizes[owners == 0].min() >= sizes[owners != 0].max()
    assert torch.equal(first_layer.at_ends[0], whole.at_ends[0] * (owners == 0))


def test_shrink_perturb_moves_part_of_the_way_to_fresh_weights():
    witness = Witness(lambda view: (view.weights(), view.fresh_weights("shrink_perturb")))
    train("ppo", [strategy("shrink_perturb", strength=0.25), witness])
    (before, _), (after, fresh) = witness.at_ends[0], witness.at_starts[1]
    torch.testing.assert_close(after, 0.75 * before + 0.25 * fresh)
    assert not torch.equal(fresh, witness.at_starts[0][0])


@pytest.mark.parametrize("learner", LEARNERS)
def test_reset_keeps_nothing_of_the_task_before(learner):
    def second_task_after(first):
        tasks = [first, {}]
        options = {"normalize_observations": True}
        witness = Witness(
            lambda view: [
                view.weights(),
                *map(torch.clone, view.optimizer.buffers()),
                *(each.clone() for moments in view.statistics for each in moments.buffers()),
            ]
        )
        _, results = train(
            learner, [strategy("reset"), witness], options=options, train_task_schedule=tasks
        )
        return witness.at_starts[1], [line["lr"] for line in results.train_log]

    (state, rates), (other, _) = map(second_task_after, [{}, {"offsets": [1] * 16, "length": 2}])
    torch.testing.assert_close(state, other, rtol=0, atol=0)
    assert rates[:4] == rates[4:]
    assert rates[0] > rates[3]


@pytest.mark.parametrize(
    ("setting", "interval", "expected"),
    [
        # One update after each tick, and not with too little left to learn again.
        (DiscreteTaskAgnosticRLSetting, 64, [96, 160]),
        # A tick at the end of a fit is carried into the next.
        (IncrementalRLSetting, 104, [136]),
        (IncrementalRLSetting, 70, [136]),
    ],
)
def test_a_clock_never_resets_just_before_a_test(setting, interval, expected):
    class Counting(Reset):
        def act(self):
            steps.append(self.learner.steps)

    steps = []
    train("ppo", [Counting(interval=interval)], setting)
    assert steps == expected


def test_base_is_tested_with_the_head_that_a_strategy_guards():
    def heads(strategies, setting, **options):
        return train("base", strategies, setting, options)[0].model.head.nb_tasks

    assert heads([strategy("clone")], IncrementalRLSetting) == 1
    assert heads([strategy("clone")], TaskIncrementalRLSetting) == 2
    assert heads([strategy("redo"), strategy("l2_init")], IncrementalRLSetting) == 2
    with pytest.raises(UsageError, match="heads that no test uses"):
        heads([strategy("ewc")], IncrementalRLSetting, multihead=True)


def test_dormancy_matches_a_case_worked_by_hand():
    # Activities 1, 0.02, 0 (saturated) and 0.18 have the mean 0.3, a tenth of which is 0.03.
    activations = torch.tensor([[1, 0.02, 1, 0.68], [-1, -0.02, 1, 0.32]])
    assert dormant_units(activations).tolist() == [False, True, True, False]
    assert dormant_units(torch.ones(4, 3)).all()


@pytest.mark.parametrize("learner", LEARNERS)
def test_redo_revives_saturated_units_and_keeps_the_policy(learner):
    redo = strategy("redo", threshold=0.01)
    method, _ = train(learner, [redo], options={"normalize_observations": False})
    view, x = redo.learner, noise(64, 16)
    observations = Observations(x, torch.zeros(64, dtype=torch.int64))
    samples = view.samples_of(observations)
    view.set_weights(0.3 * noise(len(view.weights())))
    first, _, second, _ = view.policy.encoder.layers
    with torch.no_grad():
        first.bias[:2], second.bias[5] = 50, -50
        before, kept = view.policy(samples).packed(), first.weight[2:].clone()
        assert method.dormant_share(observations) == 3 / 16
        view.task_steps = 0
        redo.consolidate(samples)
    assert method.dormant_share(observations) == 0
    torch.testing.assert_close(view.policy(samples).packed(), before)
    assert torch.equal(first.weight[2:], kept)


def test_packnet_tests_a_task_with_the_weights_of_its_latest_visit():
    method, _ = train("ppo", [packnet := strategy("packnet")], cycles=2)
    learner = method.agent.strategies.learner
    heads = packnet.copies.get_buffer("head/logits/linear/weight")
    for fits, visits in ((2, [0, 1]), (3, [2, 1]), (4, [2, 3])):
        learner.task = fits
        tested = [packnet.select_task(task)["head.logits.linear.weight"] for task in (0, 1)]
        assert torch.equal(torch.stack(tested), heads[visits])
    assert not torch.equal(heads[0], heads[2])
