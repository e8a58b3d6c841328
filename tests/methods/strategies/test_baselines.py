"""What holds for each of the strategies whose rules are in test_rules.py, in whole runs."""

import pytest
import torch

from sequoia import Options, UsageError
from sequoia.capture import Capturer
from sequoia.config.options import option_names
from sequoia.experiments import run_in_folder
from sequoia.experiments.config_files import choose_method
from sequoia.methods import APPO, HAT, PPO, PQN, SI, Strategy, register_strategy
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import IncrementalRLSetting, TaskIncrementalRLSetting
from sequoia.settings.plan import plan_run
from sequoia.settings.rl.tree import SETTINGS
from tests.cues import cue_setting
from tests.experiments.breaks import Crash, CrashAfter
from tests.helpers import assert_same_state, on_gpu, small, without_times
from tests.methods.off_policy import runs as off_policy
from tests.methods.strategies.runs import BASELINES, LEARNERS, strategy, train, weights_of
from tests.thinning import slow_except

COLUMNS = ("prognet", "hat", "progress_compress")
#: All that can be in one learner, with each of the three that rebuild its layers.
SHARING = [name for name in BASELINES if name not in COLUMNS]
ZERO = {name: {"strength": 0} for name in SHARING} | {"weight_clip": {"kappa": 1e9}}
KIND = TaskIncrementalRLSetting


def test_where_each_applies():
    def settings(name):
        method = PPO(strategies=[strategy(name)])
        return {each for each, setting in SETTINGS.items() if method.is_applicable(setting)}

    assert all(settings(name) == {*SETTINGS} for name in SHARING)
    assert settings("prognet") == settings("hat") == {"task_incremental_rl"}
    assert settings("progress_compress") == {"incremental_rl", "task_incremental_rl"}


@pytest.mark.parametrize("name", ZERO)
def test_zero_strength_gives_the_plain_learners_weights(name):
    plain, idle, acting = (
        weights_of(train("ppo", added)[0])
        for added in ([], [strategy(name, **ZERO[name])], [strategy(name)])
    )
    assert torch.equal(idle, plain)
    assert not torch.equal(acting, plain)


def test_a_progressive_network_of_one_task_is_the_plain_learner():
    ours, plain = (train("ppo", added, nb_tasks=1)[0] for added in ([strategy("prognet")], []))
    assert torch.equal(weights_of(ours), weights_of(plain))


@pytest.mark.parametrize(("backend", "device"), [("recorded", "cpu"), on_gpu("graph", "cuda")])
@pytest.mark.parametrize("names", [SHARING, *([name] for name in COLUMNS)], ids=" ".join)
def test_replays_give_the_eager_run_and_no_task_switch_captures_again(
    names, backend, device, monkeypatch
):
    made, capture = [], Capturer.__call__

    def run(backend, tasks=3):
        made.clear()
        fields = {"backend": backend, "device": device, "nb_tasks": tasks}
        return train("ppo", list(map(strategy, names)), train_steps_per_task=96, **fields)

    def counted(self, *arguments, **options):
        made.append(self)
        return capture(self, *arguments, **options)

    monkeypatch.setattr(Capturer, "__call__", counted)
    (eager_method, eager), _ = run("eager"), run(backend, tasks=2)
    with_two_tasks = len(made)
    method, results = run(backend)
    assert (results.backend, len(made)) == (backend, with_two_tasks)
    assert_same_state(method.state_dict(), eager_method.state_dict())
    assert without_times(results.train_log) == without_times(eager.train_log)
    assert results.test_returns == eager.test_returns


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("names", [SHARING, *([name] for name in COLUMNS)], ids=" ".join)
def test_a_broken_run_resumes_exactly(names, tmp_path):
    def run(folder, **options):
        method = LEARNERS["ppo"](strategies=list(map(strategy, names)))
        setting = small(KIND, train_steps_per_task=448, max_episode_steps=10, backend="recorded")
        return method, run_in_folder(setting, method, tmp_path / folder, **options)

    whole, expected = run("whole")
    with pytest.raises(Crash):
        run("broken", monitors=[CrashAfter(850)], checkpoint_every=32)
    method, results = run("broken")
    assert (results, results.costs) == (expected, expected.costs)
    assert_same_state(method.state_dict(), whole.state_dict())


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "normalize_observations": True}])
def test_a_progressive_network_leaves_earlier_tasks_outputs_as_they_were(options):
    rows = Samples((torch.randn(9, 16),), torch.zeros(9, dtype=torch.int64))
    outputs = []

    class Watching(PPO):
        def dormant_share(self, observations):
            read = lambda policy, rows: policy(rows).packed()  # noqa: E731
            outputs.append(self.agent.strategies.as_tested(rows, read))

    method = Watching(horizon=8, hidden=(8, 8), strategies=[strategy("prognet")], **options)
    small(KIND, dataset="CartPoleSensors-v1", nb_tasks=3, train_steps_per_task=96).apply(method)
    assert [torch.equal(each, outputs[0]) for each in outputs] == [True] * 3
    assert not torch.equal(method.agent.policy(rows).packed(), outputs[0])


def other_learner(kind, names):
    added = list(map(strategy, names))
    if kind in off_policy.VARIANTS:
        return off_policy.train(kind, *added, kind=KIND, fields={"backend": "recorded"})
    if kind == "base":
        return train("base", added)
    sizes = {"horizon": 8, "hidden": (8, 8), "strategies": added}
    method = PQN(minibatches=2, **sizes) if kind == "pqn" else APPO(batch_fragments=4, **sizes)
    return method, small(KIND, train_steps_per_task=96, backend="recorded").apply(method)


@pytest.mark.covering
@pytest.mark.parametrize("names", [SHARING, *([name] for name in COLUMNS)], ids=" ".join)
@pytest.mark.parametrize("kind", ["pqn", "appo", "base", *off_policy.VARIANTS])
def test_each_trains_on_each_other_learner(kind, names):
    names = [name for name in names if name != "c_chain" or kind not in ("appo", "base")]
    method, results = other_learner(kind, names)
    learner = method.agent.learner
    assert results.costs["gradient_steps"] > 0
    assert learner.weights().isfinite().all()
    assert all("penalty" in line for line in results.train_log if "grad_norm" in line)


@pytest.mark.parametrize(
    "names",
    slow_except(
        [["c_chain", "cbp"], ["hat"], ["progress_compress"], ["prognet"]], ["c_chain", "cbp"]
    ),
    ids=" ".join,
)
@pytest.mark.parametrize("spaces", [("dict", "box"), ("channels_first", "multi_discrete")])
def test_each_takes_images_and_every_kind_of_action(names, spaces):
    method = LEARNERS["ppo"](strategies=list(map(strategy, names)), activation="crelu")
    cue = cue_setting(*spaces, 256)
    setting = KIND(**{name: getattr(cue, name) for name in option_names(KIND)})
    assert setting.apply(method).costs["gradient_steps"] > 0


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: other_learner("appo", ["c_chain"]), "c_chain needs a second minibatch"),
        (lambda: other_learner("base", ["c_chain"]), "c_chain needs a second minibatch"),
        (lambda: train("ppo", [strategy("hat"), strategy("prognet")]), "another strategy has wrap"),
        (lambda: small(KIND).apply(PPO(hidden=(), strategies=[HAT()])), "needs hidden layers"),
        (lambda: small(KIND).apply(PPO(hidden=(), strategies=[strategy("cbp")])), "finds no units"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(run, message):
    with pytest.raises(UsageError, match=message):
        run()


def test_a_users_strategy_keeps_a_name_that_it_took_before_we_did(monkeypatch):
    monkeypatch.setattr(STRATEGIES, "_registered", dict(STRATEGIES._registered))

    @register_strategy(name="si")
    class Mine(Strategy):
        HParams = Options

    assert choose_method("ppo+si").strategy_classes == (Mine,)
    setting = IncrementalRLSetting(benchmark="cartpole-sensors-v1")
    assert plan_run(setting, PPO(strategies=[Mine()])).benchmark.presets == "untuned"
    assert SI.get_name() == "si"
    with pytest.raises(UsageError, match="is taken"):
        register_strategy(name="ewc")(Mine)
