"""The published forms of the strategies, and the names of the others."""

import pytest
import torch

from sequoia import UsageError
from sequoia.methods import (
    AGEM,
    EWC,
    L2,
    MAS,
    PPO,
    SAC,
    TRAC,
    UPGD,
    Clone,
    ProgressCompress,
    ReDo,
    ShrinkPerturb,
)
from sequoia.methods.ops.dormancy import dormant_units
from sequoia.results.variants import variants_of
from sequoia.settings import DiscreteTaskAgnosticRLSetting, IncrementalRLSetting
from sequoia.settings.plan import plan_run
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import assert_same_state, on_gpu
from tests.methods.off_policy import runs as replaying
from tests.methods.strategies.runs import stack_of, train


def config_of(strategy, kind=IncrementalRLSetting, learner=PPO, **fields):
    return plan_run(kind(**fields), learner(strategies=[strategy])).config


@pytest.mark.parametrize(
    ("strategy", "name"),
    [
        (EWC(), None),
        (EWC(online=True), "online EWC, decay 0.9"),
        (EWC(online=True, decay=1, floor=1e-5), "online EWC, decay 1.0, floor 1e-05"),
        (MAS(interval=100, decay=0.5), "online MAS, decay 0.5"),
        (L2(), None),
        (Clone(), None),
        (AGEM(), "A-GEM, cloning loss"),
        (AGEM(strength=0.75), "A-GEM, cloning loss, 0.75 of a projection"),
        (ShrinkPerturb(), "shrink and perturb, tied to sum to 1"),
        (ShrinkPerturb(shrink=0.4, perturb=0.1), None),
        (ReDo(), "ReDo, centred activity"),
        (TRAC(), None),
        (TRAC(first_scale=0.01), "TRAC, first scale 0.01"),
        (UPGD(strength=0.5), "UPGD, 0.5 of its change"),
        (ProgressCompress(), "Progress & Compress, no adapters"),
    ],
)
def test_a_variant_is_named_by_its_options(strategy, name):
    assert variants_of(config_of(strategy)) == ({strategy.get_name(): name} if name else {})


def test_a_preset_or_hidden_boundaries_make_ewc_online():
    online = {"ewc": "online EWC, decay 0.9"}
    assert variants_of(config_of(EWC(), benchmark="cartpole-sensors-v1")) == online
    assert variants_of(config_of(EWC(), DiscreteTaskAgnosticRLSetting)) == online


@pytest.mark.parametrize("name", SETTINGS)
def test_each_settings_boundaries_are_known_by_its_name(name):
    config = config_of(EWC())
    config["setting"]["name"] = name
    expected = (
        {} if SETTINGS[name].assumptions.known_boundaries else {"ewc": "online EWC, decay 0.9"}
    )
    assert variants_of(config) == expected


def test_a_setting_of_ones_own_leaves_the_form_open():
    config = config_of(EWC())
    config["setting"]["name"] = "mine"
    assert variants_of(config) == {"ewc": "EWC, online without boundaries, decay 0.9"}


def test_a_gem_with_the_learners_loss_is_the_published_one_and_needs_replay():
    assert variants_of(config_of(AGEM(reference="learner"), learner=SAC)) == {}
    with pytest.raises(UsageError, match="agem needs a learner that trains on old transitions"):
        config_of(AGEM(reference="learner"))


def test_a_gem_projects_on_the_gradient_of_dqns_own_loss_on_kept_steps():
    agem = AGEM(reference="learner", memory=1, batch=1)
    method, _ = replaying.train("dqn", agem, n_step=1, gamma=0, normalize_observations=False)
    model, step = method.agent.model, agem.memory.samples.flat()
    # With no discount the loss is (Q - r)^2 / 2, and each step of CartPole pays 1.
    assert step.rewards.item() == 1
    loss = (model(step.inputs, step.labels)[0, step.actions] - 1).square().sum() / 2
    reference = torch.cat(
        [each.flatten() for each in torch.autograd.grad(loss, model.parameters())]
    )
    across = torch.linspace(-1, 1, len(reference))
    across -= across @ reference / (reference @ reference) * reference
    torch.testing.assert_close(agem.edit_gradient(across - reference), across)
    torch.testing.assert_close(agem.edit_gradient(across + reference), across + reference)


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
def test_a_gem_with_the_learners_loss_guards_sacs_critics_under_capture(backend, device):
    def run(backend):
        agem = AGEM(reference="learner", memory=16, batch=4)
        fields = {"backend": backend, "device": device}
        return agem, replaying.train("sac_discrete", agem, fields=fields)[0]

    agem, method = run("eager")
    assert_same_state(run(backend)[1].state_dict(), method.state_dict())
    of_critics = agem.learner.mask_of(method.agent.model.critics.parameters())
    changes = [
        agem.edit_gradient(each) - each for each in (of_critics * 1.0, of_critics * -1.0) * 4
    ]
    assert any(each[of_critics].any() for each in changes)


def test_ewcs_floor_is_summed_over_tasks_and_spares_the_critic_and_the_heads():
    ewc = EWC(online=True, decay=1, floor=1000, samples=8)
    method, results = train("ppo", [ewc], options={"multihead": True})
    shared = ewc.learner.mask_of(method.agent.model.actor.parameters())
    assert (ewc.importance[shared] == 1000 * len(results.objective_matrix)).all()
    assert ewc.importance[~shared].max() < 1000
    assert torch.equal(ewc.anchor, ewc.learner.weights())


def test_shrink_and_perturb_are_chosen_apart():
    method, _ = train("ppo", [strategy := ShrinkPerturb(shrink=0.4, perturb=0.1)])
    learner = stack_of(method).learner
    expected = 0.4 * learner.weights() + 0.1 * learner.fresh_weights("shrink_perturb")
    strategy.act()
    torch.testing.assert_close(learner.weights(), expected)


def test_a_threshold_of_zero_marks_the_units_that_never_change():
    varying = torch.linspace(0, 1, 7)
    units = torch.stack([varying, 0 * varying, 0 * varying + 0.7, 1e-4 * varying], 1)
    assert dormant_units(units, threshold=0).tolist() == [False, True, True, False]
