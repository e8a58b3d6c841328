import dataclasses
import json
from functools import partial

import gymnasium
import pytest

from sequoia import Options, UsageError
from sequoia.cli.main import main
from sequoia.experiments import run_in_folder
from sequoia.experiments.config_files import choose_method, choose_setting
from sequoia.methods import EWC, PPO, RandomMethod
from sequoia.methods.registry import METHODS
from sequoia.methods.strategies.strategy import STRATEGIES
from sequoia.settings import Benchmark, ContinualRLSetting, IncrementalRLSetting
from sequoia.settings.benchmarks import benchmark_names, read_benchmark
from sequoia.settings.plan import plan_run
from sequoia.settings.rl.tree import SETTINGS
from tests.helpers import ROOT, Scripted

# A published version never changes. If one of these does, publish a new version instead.
PINNED = {
    "cartpole-sensors-v1": "0faa2f7c6cd7cec2",
    "cartpole-sensors-long-v1": "97d5947b73792bb0",
    "minatar-native-v1": "f46a782fb1c66b1d",
    "pendulum-sensors-v1": "1329132265ae808a",
    "grid-10-v1": "26869fe5f1459afa",
    "grid-100-v1": "6ce8fcc30f8af01d",
    "grid-100-v2": "27cd6f33a5f64aae",
    "cartpole-offsets-v1": "31459c42b6354254",
    "cartpole-physics-v1": "e0f8c6c69c9bc5f0",
}
ON_SUITES = {
    "cw10-v1": "5082808c839031d3",
    "cw20-v1": "22e744ed64c8bd26",
    "halfcheetah-gravity-v1": "149935c918019e18",
    "hopper-gravity-v1": "09b57f8eb4a76e32",
    "walker2d-gravity-v1": "229a07e756de9ce1",
    "minigrid-v1": "72ae8ca389c8a9a5",
    "minatar-v1": "0feedad8c4e19380",
    "atari-6-v1": "50db0fcec4a948b8",
    "minigrid-v2": "f2c3e2d838ae327d",
    "minatar-v2": "ba82b4ae088a24f2",
    "atari-6-v2": "50db0fcec4a948b8",
}
SENSORS, LONG = "cartpole-sensors-v1", "cartpole-sensors-long-v1"
TINY = {
    "name": "tiny-v1",
    "dataset": "CartPole-v1",
    "tasks": [{}, {"length": 1}],
    "train_steps_per_task": 64,
    "max_episode_steps": 20,
    "random_score": [10, 12],
    "solved_score": 20,
    "presets": {"ppo": {"lr": 0.5, "clip": 0.1}, "ewc": {"strength": 7}},
}
FILE = """\
benchmark: tiny-v1
dataset: CartPole-v1
train_steps_per_task: 64
max_episode_steps: 20
random_score: [10, 12]
solved_score: 20
tasks: [{}, {length: 1}]
"""


def plan(method=None, benchmark=None, **options):
    setting = IncrementalRLSetting(benchmark=benchmark or Benchmark(**TINY), **options)
    return plan_run(setting, method or PPO())


def test_published_benchmarks_never_change():
    fingerprints = {name: read_benchmark(name).fingerprint for name in benchmark_names()}
    assert fingerprints == PINNED | ON_SUITES


@pytest.mark.parametrize("name", sorted(set(PINNED) - {"grid-100-v1", "minatar-native-v1"}))
def test_the_stored_certificate_is_of_todays_definition_and_presets(name, capsys):
    certificate = read_benchmark(name).valid_certificate
    options = plan(benchmark=name).config["method"]["options"]
    assert certificate["options"]["fine_tuning"]["method"]["options"].items() <= options.items()
    assert certificate["earned"] == (name not in ("cartpole-physics-v1", LONG))
    if name == LONG:
        assert certificate["headroom"]["state"] == "earned"
        for tried in certificate["headroom"]["tried"]:
            ((strategy, stored),) = tried["options"]["method"]["strategies"].items()
            described = plan(choose_method(tried["method"]).build({}), name).config["method"]
            assert stored.items() <= described["strategies"][strategy].items()
    assert main(["info", name]) == 0
    assert " ".join(certificate["verdict"].split()[:6]) in capsys.readouterr().out


def test_the_shipped_benchmark_file_runs():
    file = ROOT / "benchmarks/swapped_push.yaml"
    results = IncrementalRLSetting(benchmark=file, train_steps_per_task=64).apply(PPO())
    assert (results.benchmark.name, results.benchmark.presets) == ("swapped-push-v1", "tuned")


def test_the_fingerprint_covers_all_that_a_score_depends_on():
    changes = [
        {},
        {"tasks": [{}, {"length": 1.001}]},
        {"train_steps_per_task": 65},
        {"max_episode_steps": 21},
        {"dataset": "CartPole-v0"},
        {"random_score": 10},
        {"solved_score": 21},
    ]
    assert len({Benchmark(**TINY | each).fingerprint for each in changes}) == len(changes)


@pytest.mark.parametrize("name", PINNED)
def test_tasks_depend_on_the_version_alone(name):
    tasks = read_benchmark(name).tasks
    for setting in SETTINGS.values():
        if setting is ContinualRLSetting and name.startswith(("grid", "minatar")):
            with pytest.raises(UsageError, match=r"cannot (be interpolated|drift)"):
                setting(benchmark=name)
        else:
            options = {"seed": 3, "batch_size": 7, "train_steps_per_task": 99}
            assert setting(benchmark=name, **options).schedule.tasks == tasks


@pytest.mark.parametrize("name", benchmark_names())
def test_each_has_a_valid_preset_for_ppo_and_every_strategy_with_something_to_tune(name):
    presets, methods = read_benchmark(name).presets, METHODS.names()
    on_policy = {each for each in STRATEGIES.names() if not STRATEGIES.find(each).needs_experience}
    assert presets.keys() >= {"ppo", *on_policy} - {"reset"}
    for key, options in presets.items():
        learner, plus, strategy = key.partition("+")
        if plus:
            METHODS.find(learner)
            STRATEGIES.find(strategy).HParams(**options)
        else:
            (METHODS if key in methods else STRATEGIES).find(key).HParams(**options)


@pytest.mark.parametrize("name", sorted(set(PINNED) - {"grid-100-v1", "grid-100-v2"}))
def test_a_random_policy_normalises_to_zero(name):
    setting = IncrementalRLSetting(
        benchmark=name, train_steps_per_task=64, test_episodes_per_task=300, nb_tasks=2
    )
    results = setting.apply(RandomMethod())
    assert results.is_normalized
    assert results.normalized_matrix[-1] == pytest.approx([0, 0], abs=0.07)


def test_metrics_are_normalised_and_the_objective_is_not():
    results = IncrementalRLSetting(benchmark=Benchmark(**TINY)).apply(RandomMethod())
    first, second = results.objective_matrix[-1]
    assert results.objective == pytest.approx((first + second) / 2)
    expected = ((first - 10) / 10 + (second - 12) / 8) / 2
    assert results.metrics["final_performance"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "modified", "normalized"),
    [
        ({"seed": 4, "batch_size": 8, "eval_every": 32, "backend": "recorded"}, [], True),
        ({"nb_tasks": 2, "dataset": "CartPole-v1", "train_steps_per_task": 64}, [], True),
        ({"train_task_schedule": TINY["tasks"]}, [], True),
        ({"nb_tasks": 1}, ["nb_tasks"], True),
        ({"train_steps_per_task": 128}, ["train_steps_per_task"], True),
        ({"valid_steps_per_task": 640}, ["valid_steps_per_task"], True),
        ({"test_episodes_per_task": 1}, ["test_episodes_per_task"], True),
        ({"max_episode_steps": 500}, ["max_episode_steps"], False),
        ({"train_task_schedule": [{"length": 1}, {}]}, ["train_task_schedule"], False),
        (
            {
                "train_task_schedule": {0: {}, 32: {"length": 1}},
                "train_steps_per_task": 64,
                "batch_size": 8,
            },
            ["train_task_schedule"],
            True,
        ),
        ({"dataset": "Acrobot-v1"}, ["dataset", "train_task_schedule", "max_episode_steps"], False),
    ],
)
def test_a_run_that_overrides_tasks_or_budget_is_marked(options, modified, normalized):
    record = plan(**options).benchmark
    assert record.modified == modified
    assert (record.random_scores is not None) == normalized


def test_presets_fill_in_only_what_the_user_left_unset():
    default = PPO().hparams
    for method in (
        PPO(clip=0.2, strategies=[EWC()]),
        PPO(PPO.HParams(clip=0.2), strategies=[EWC()]),
        PPO(PPO.HParams(clip=0.2), gamma=0.99, strategies=[EWC()]),
        choose_method("ppo+ewc").build({"ppo.clip": "0.2"}),
    ):
        described = plan(method).config["method"]
        assert (described["options"]["lr"], described["options"]["clip"]) == (0.5, 0.2)
        assert described["strategies"]["ewc"]["strength"] == 7
        # They lapse when the Method moves on to another Setting.
        plan_run(IncrementalRLSetting(), method)
        assert method.hparams == default


def test_flags_override_files_and_files_override_presets(tmp_path):
    (tmp_path / "m.yaml").write_text("method: ppo+ewc\nppo: {lr: 0.3}\newc: {strength: 2}")
    method = choose_method(str(tmp_path / "m.yaml")).build({"ewc.strength": "3"})
    described = plan(method).config["method"]
    assert (described["options"]["lr"], described["options"]["clip"]) == (0.3, 0.1)
    assert described["strategies"]["ewc"]["strength"] == 3


def test_a_run_says_whether_its_presets_were_tuned():
    class Mine(PPO):
        pass

    assert plan(PPO(strategies=[EWC()]), SENSORS).benchmark.presets == "tuned"
    assert plan(PPO(strategies=[EWC()]), "cartpole-physics-v1").benchmark.presets == "untuned"
    assert plan(choose_method("ppo+reset").build({}), SENSORS).benchmark.presets == "tuned"
    assert plan(PPO(epochs=2, lr=0.002), SENSORS).benchmark.presets == "tuned"
    assert plan(PPO(lr=1), SENSORS).benchmark.presets == "overridden"
    assert plan(type("PPO", (Scripted,), {})(), SENSORS).benchmark.presets == "none"
    assert plan(RandomMethod(), SENSORS).benchmark.presets == "none"
    mine = Mine()
    assert plan(mine).benchmark.presets == "untuned"
    assert mine.hparams.clip.values == (0.1,)


def test_a_list_of_environments_keeps_each_ones_episode_limit():
    cars = [partial(gymnasium.make, "MountainCar-v0", max_episode_steps=n) for n in (9, 4)]
    benchmark = Benchmark(name="cars-v1", dataset=cars, train_steps_per_task=2)
    options = {"benchmark": benchmark, "batch_size": 2, "num_workers": 0}
    results = IncrementalRLSetting(**options).apply(RandomMethod())
    assert (results.initial_scores, results.benchmark.modified) == ([-9, -4], [])
    assert plan(max_episode_steps=9, **options).benchmark.modified == ["max_episode_steps"]


def test_options_given_by_position_are_kept():
    @dataclasses.dataclass(frozen=True)
    class Given(Options):
        lr: float = 0.1

    method = type("Mine", (RandomMethod,), {"HParams": Given})(Given(0.5))
    assert plan(method).config["method"]["options"] == {"lr": 0.5}


def test_a_misspelt_preset_is_pointed_out():
    with pytest.warns(UserWarning, match="presets for 'pp0', and none apply to ppo"):
        plan(benchmark=Benchmark(**TINY | {"presets": {"pp0": {"lr": 1}}}))


def test_the_reference_holds_only_for_an_unmodified_run_at_its_batch_size():
    fingerprint = Benchmark(**TINY).fingerprint
    certificate = {"fingerprint": fingerprint, "reference_auc": [0.1, 0.2], "batch_size": 64}
    benchmark = Benchmark(**TINY, certificate=certificate)
    assert plan(benchmark=benchmark).benchmark.reference_auc == [0.1, 0.2]
    assert plan(benchmark=benchmark, batch_size=8).benchmark.reference_auc is None
    assert plan(benchmark=benchmark, train_steps_per_task=128).benchmark.reference_auc is None


def test_a_file_gives_the_same_benchmark_and_is_found_beside_a_settings_file(tmp_path):
    (tmp_path / "tiny.yaml").write_text(FILE)
    (tmp_path / "s.yaml").write_text("setting: incremental_rl\nbenchmark: tiny.yaml")
    setting = choose_setting(str(tmp_path / "s.yaml")).build({})
    assert setting.benchmark.fingerprint == Benchmark(**TINY).fingerprint
    assert dataclasses.replace(setting, seed=1).schedule == setting.schedule


def test_an_edited_file_is_another_run_and_loses_its_certificate(tmp_path):
    file = tmp_path / "tiny.yaml"
    file.write_text(FILE)
    certificate = {"fingerprint": read_benchmark(file).fingerprint, "reference_auc": [0.1, 0.2]}
    (tmp_path / "tiny.certificate.json").write_text(json.dumps(certificate))
    results = run_in_folder(IncrementalRLSetting(benchmark=file), RandomMethod(), tmp_path / "run")
    assert results.benchmark.reference_auc == [0.1, 0.2]

    file.write_text(FILE.replace("length: 1", "length: 2"))
    assert read_benchmark(file).valid_certificate is None
    with pytest.raises(UsageError, match=r"different run.*fingerprint"):
        run_in_folder(IncrementalRLSetting(benchmark=file), RandomMethod(), tmp_path / "run")


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: plan(benchmark="cartpole-sensor-v1"), "Did you mean 'cartpole-sensors-v1'"),
        (lambda: plan(benchmark=3), "a name, a YAML file or a Benchmark"),
        (
            lambda: plan(benchmark=dataclasses.replace(read_benchmark(SENSORS), solved_score=99)),
            "name of the published",
        ),
        (lambda: plan(nb_tasks=3), "tiny-v1 has 2 tasks"),
        (lambda: Benchmark(**TINY | {"tasks": {0: {}}}), "must be a list"),
        (lambda: Benchmark(**TINY | {"tasks": [{"lenght": 1}]}), "Did you mean 'length'"),
        (lambda: Benchmark(**TINY | {"solved_score": 11}), "In task 1 they are 11 and 12"),
        (lambda: Benchmark(**TINY | {"solved_score": None}), "both random_score and solved"),
        (lambda: Benchmark(**TINY | {"random_score": [1, 2, 3]}), "3 numbers, for 2 tasks"),
        (lambda: Benchmark(**TINY | {"presets": {"lr": 1}}), "options under names"),
        (lambda: Benchmark(**TINY | {"dataset": None}), "needs a name and a dataset"),
        (lambda: plan(benchmark=Benchmark(**TINY | {"presets": {"ppo": {"clp": 1}}})), "'clip'"),
    ],
)
def test_mistakes_are_named(build, expected):
    with pytest.raises(UsageError, match=expected):
        build()
