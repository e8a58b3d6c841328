"""Runs that train as one batched computation, against the same runs apart."""

import random
import signal
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch

from sequoia import Options, option
from sequoia.capture.together import batch
from sequoia.cli.main import main
from sequoia.core.seeding import derive_seed
from sequoia.experiments import bench, load_results, run_sweep
from sequoia.experiments.checkpoints import latest_checkpoint
from sequoia.experiments.grid import groups
from sequoia.experiments.grid.planning import plan_grid
from sequoia.experiments.grid.runs import RunExtras
from sequoia.methods import Strategy
from sequoia.results.statistics import mean_interval
from tests.experiments.breaks import crash
from tests.experiments.grid import toys
from tests.experiments.grid.toys import finished_runs, wait_until
from tests.helpers import assert_same_state
from tests.thinning import slow_except

SMALL = toys.SMALL | {"train_steps_per_task": 64, "max_episode_steps": 14}
TINY = {"horizon": 4, "epochs": 1, "minibatches": 2, "hidden": [8]}
MEDDLER = f"ppo+{__name__}:Meddler"


class Meddler(Strategy):
    """Does outside its captured functions whatever its options say, in the run of one seed."""

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        #: A file that holds a seed of the Method's, a step, and what is to happen there.
        orders: str = option("orders")
        draws: bool = option(False)
        reads_gradients: bool = option(False)

    def configure(self):
        # Deeper than variables are watched.
        self.state = {"factor": 0.5}

    def penalty(self):
        return self.state["factor"] * sum(
            each.square().mean() for each in self.learner.optimizer.weights
        )

    def after_update(self, samples):
        learner, weights = self.learner, self.learner.optimizer.flat
        if self.hparams.draws:
            weights += 0.01 * (random.random() + np.random.normal() + torch.rand(()))
        if self.hparams.reads_gradients:
            with torch.enable_grad():
                doubled = 2 * torch.ones(1, device=learner.device, requires_grad=True)
                doubled.register_hook(lambda gradient: gradient * gradient.item())
                doubled.backward()
        orders = Path(self.hparams.orders)
        for line in orders.read_text().splitlines() if orders.exists() else ():
            match line.split():
                case [seed, steps, event] if (int(seed), int(steps)) == (
                    learner.setting.seed,
                    learner.steps,
                ):
                    self._cause(event, weights)

    def _cause(self, event, weights):
        if event == "diverge":
            weights.fill_(torch.nan)
        elif event == "change":
            self.state["factor"] = 2.0
        else:
            raise ZeroDivisionError


@pytest.fixture(autouse=True)
def trained(monkeypatch, tmp_path):
    return toys.train_inline(monkeypatch, tmp_path)


@pytest.fixture
def batches(monkeypatch):
    """The sizes of the tapes that were batched: of one run's, and of the joint one."""
    made, joint_tape = [], batch.Batch.joint_tape

    def noting(self, part):
        tape = joint_tape(self, part)
        made.append((len(part.tape.calls), len(tape.calls)))
        return tape

    monkeypatch.setattr(batch.Batch, "joint_tape", noting)
    return made


def grid(output, method="ppo", options=(), setting="incremental_rl", **keywords):
    learner = method.partition("+")[0]
    options = SMALL | {f"{learner}.{name}": each for name, each in TINY.items()} | dict(options)
    keywords = {"seeds": 3, "jobs": 1, "options": options} | keywords
    return bench(settings=setting, methods=method, output=output, **keywords)


def order(*events):
    """Write `Meddler`'s file from (seed of the run, step, event)."""
    lines = (f"{derive_seed(seed, 'method')} {steps} {event}" for seed, steps, event in events)
    Path("orders").write_text("\n".join(lines))


def assert_alike(together, apart):
    together, apart = finished_runs(together), finished_runs(apart)
    assert together.keys() == apart.keys() != set()
    for name, (results, log) in together.items():
        expected, expected_log = apart[name]
        assert log == [pytest.approx(line, rel=1e-3, abs=1e-5) for line in expected_log]
        np.testing.assert_allclose(results.test_returns, expected.test_returns, rtol=1e-5)
        assert (results.config, results.env_steps) == (expected.config, expected.env_steps)


def assert_equal(first, second):
    assert finished_runs(first) == finished_runs(second) != {}
    assert_same_state(*(latest_checkpoint(Path(each))["method"] for each in (first, second)))


def loud():
    """Fail on a note, such as that a function runs apart, or that vmap loops over the runs."""
    return warnings.catch_warnings(action="error", category=UserWarning)


@pytest.mark.parametrize("method", slow_except(["ppo+ewc", "ppo+clone", "pqn"], "ppo+clone", "pqn"))
def test_four_seeds_together_give_the_logs_of_four_apart(method, trained, batches):
    with loud():
        assert not grid("together", method, seeds=4, together=4).failed
    assert [len(each) for each in trained] == [4]
    # A test's step, and the stages of an update, each batched once for all.
    assert len(batches) == 4 + (method == "pqn")
    grid("apart", method, seeds=4)
    assert_alike("together", "apart")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ppo+ewc", "ppo+clone", "pqn"])
def test_whole_runs_together_end_within_the_interval_of_runs_apart(method):
    def final_scores(together):
        given = {"settings": "incremental_rl", "benchmarks": "cartpole-sensors-v1"}
        options, output = {"backend": "compile"}, f"by_{together}"
        bench(**given, methods=method, seeds=4, together=together, options=options, output=output)
        runs = sorted(finished_runs(output).items())
        return [results.metrics["final_performance"] for _, (results, _) in runs]

    together, apart = final_scores(4), final_scores(1)
    interval = mean_interval(apart)
    print(f"Together {together}, apart {apart}: {interval}")
    assert len(together) == 4
    assert interval.low <= np.mean(together) <= interval.high


STRATEGIES = (
    "mas l2 agem packnet si prognet hat progress_compress l2_init shrink_perturb redo reset cbp "
    "parseval trac c_chain upgd weight_clip"
)
CASES = {name: (f"ppo+{name}", {}) for name in STRATEGIES.split()} | {
    "continuous": ("ppo", {"dataset": "Pendulum-v1", "ppo.normalize_observations": True}),
    "memory": ("ppo", {"ppo.memory": 4}),
    "heads": ("pqn+clone", {"pqn.multihead": True}),
    "periodic": ("ppo", {"eval_every": 40, "train_steps_per_task": 72}),
    "grid": ("ppo", {"dataset": "Grid-v1"}),
    "games": (
        "pqn",
        {
            "dataset": [
                f"MinAtar{x}-v1" for x in ("Breakout", "Asterix", "Freeway", "SpaceInvaders")
            ],
            "nb_tasks": 4,
            "train_steps_per_task": 32,
            "pqn.cnn_filters": 16,
        },
    ),
}


@pytest.mark.parametrize("case", slow_except(CASES, "packnet", "periodic"))
def test_each_strategy_and_kind_of_environment_is_batched(case, batches):
    arguments = (*CASES[case], "task_incremental_rl")
    with loud():
        assert not grid("together", *arguments, seeds=2, together=2).failed
    assert len(batches) >= 4
    grid("apart", *arguments, seeds=2)
    assert_alike("together", "apart")


@pytest.mark.slow
def test_the_joint_tapes_do_not_grow_with_the_runs(batches):
    grid("two", "ppo+ewc", seeds=2, together=2)
    grid("five", "ppo+ewc", seeds=5, together=5)
    assert batches[:4] == batches[4:]


@pytest.mark.slow
def test_compiled_runs_together_are_like_eager_ones_apart():
    with loud():
        warnings.filterwarnings("ignore", ".*is deprecated")
        grid("together", options={"backend": "compile"}, together=3)
    grid("apart")
    for name, (results, log) in finished_runs("together").items():
        assert results.backend == "compile"
        expected = finished_runs("apart")[name][1]
        assert log == [pytest.approx(line, rel=1e-3, abs=1e-5) for line in expected]


@pytest.mark.parametrize("method", slow_except(["ppo", "pqn"], "pqn"))
def test_no_bit_of_a_run_depends_on_who_else_is_in_its_group(method):
    options = {f"{method}.normalize_observations": True}
    options |= SMALL | {f"{method}.{name}": each for name, each in TINY.items()}
    runs = plan_grid(["incremental_rl"], [], [method], range(5), options).runs
    for root, others in (("one", runs[1:3]), ("other", runs[3:])):
        groups.train_together((runs[0], *others), Path(root), RunExtras())
    assert_equal(f"one/{runs[0].folder}", f"other/{runs[0].folder}")


@pytest.mark.parametrize(
    ("seed", "event"),
    slow_except(
        [(1, "diverge"), *((x, "change") for x in range(3))], (1, "diverge"), (1, "change")
    ),
)
def test_a_run_that_goes_wrong_fails_alone(seed, event):
    error = "Training diverged at step 48" if event == "diverge" else "Python value that changes"
    grid("well", MEDDLER, together=3)
    order((seed, 32, event))
    results = grid("unwell", MEDDLER, together=3)
    ((folder, message),) = results.failed.items()
    assert (folder.name, error in message) == (f"seed{seed}", True)
    for each in results.finished:
        assert_equal(each, Path("well", *each.parts[1:]))


def test_each_run_has_the_global_generators_to_itself():
    for output, together in (("together", 3), ("apart", 1)):
        grid(output, MEDDLER, {"meddler.draws": True}, together=together)
    assert_alike("together", "apart")


def test_runs_that_stopped_at_different_steps_resume_together_exactly_or_alone():
    grid("unbroken", MEDDLER, together=3)
    order((0, 48, "raise"), (1, 80, "raise"), (2, 112, "raise"))
    for output in ("together", "alone"):
        assert len(grid(output, MEDDLER, together=3, checkpoint_every=1).failed) == 3
    order()
    with loud():
        for each in grid("together", MEDDLER, together=3).finished:
            assert_equal(each, Path("unbroken", *each.parts[1:]))
    grid("alone", MEDDLER)
    assert_alike("alone", "unbroken")


@pytest.mark.slow
def test_runs_at_different_steps_each_test_their_present_weights():
    options = SMALL | {f"ppo.{name}": each for name, each in TINY.items()} | {"backend": "recorded"}
    options |= {"nb_tasks": 4, "full_test_every": 4, "eval_every": 40, "dataset": "Pendulum-v1"}
    runs = plan_grid(["task_incremental_rl"], [], ["ppo+packnet"], range(2), options).runs
    for output in ("together", "alone"):
        for run, steps in zip(runs, (64, 96), strict=True):
            crash(*run.build(), Path(output, run.folder), steps)
    groups.train_together(tuple(runs), Path("together"), RunExtras())
    for run in runs:
        run.train(Path("alone", run.folder), RunExtras())
        scores = (load_results(Path(x, run.folder)).periodic_scores for x in ("together", "alone"))
        np.testing.assert_allclose(*scores, rtol=1e-5)


def test_rates_and_strengths_may_differ_within_one_batch(trained, batches):
    vary = {"ppo.lr": [0.01, "linear(0.1,0)"], "ewc.strength": [1, 1000]}
    with loud():
        grid("together", "ppo+ewc", vary=vary, seeds=1, together=4)
    assert ([len(each) for each in trained], len(batches)) == ([4], 4)
    grid("apart", "ppo+ewc", vary=vary, seeds=1)
    assert_alike("together", "apart")


@pytest.mark.parametrize("seeds", slow_except([1, 2], 1))
def test_a_constant_that_differs_is_never_taken_from_another_run(seeds):
    vary = {"ppo.gamma": [0.5, 0.99]}
    with warnings.catch_warnings(record=True, action="always") as heard:
        grid("together", vary=vary, seeds=seeds, together=4)
    notes = " ".join(str(each.message) for each in heard)
    assert ("prepare_update runs apart for each run: its calls differ" in notes) == (seeds == 1)
    grid("apart", vary=vary, seeds=seeds)
    assert_alike("together", "apart")


@pytest.mark.slow
def test_a_function_that_draws_from_the_global_generator_runs_apart():
    options = {"ppo.deterministic": False}
    with pytest.warns(UserWarning, match="_step runs apart for each run: it draws from torch's"):
        grid("together", options=options, together=3)
    grid("apart", options=options)
    assert_alike("together", "apart")


def test_a_batch_that_mixes_its_runs_up_is_found(monkeypatch):
    mapped = batch.mapped

    def leaking(graph):
        def function(*inputs):
            results = mapped(graph)(*inputs)
            for each in inputs:
                if each.shape[1:] == (2, 10):
                    each.copy_(each.roll(1, 0))
            return results

        return function

    monkeypatch.setattr(batch, "mapped", leaking)
    with warnings.catch_warnings(record=True, action="always") as heard:
        grid("together", together=3)
    assert any("cannot be batched (its replay differs" in str(each.message) for each in heard)
    grid("apart")
    assert_alike("together", "apart")


@pytest.mark.parametrize(
    ("methods", "options", "reason"),
    [
        ("random", {}, "only ppo and pqn train together"),
        ("ppo", {"backend": "eager"}, "the eager backend"),
        ("ppo", {"dataset": "gymnasium:CartPole-v1"}, "their environment is not native"),
    ],
)
def test_what_cannot_be_batched_trains_apart_with_a_note(methods, options, reason):
    runs = plan_grid(["incremental_rl"], [], [methods], range(2), SMALL | options).runs
    with pytest.warns(UserWarning, match=f"train apart: {reason}"):
        assert groups.jobs_of(runs, 2, RunExtras(), False) == [(each,) for each in runs]


def test_groups_are_of_one_kind_and_unset_only_on_a_gpu():
    vary = {"ppo.epochs": [1, 2]}
    runs = plan_grid(["incremental_rl"], [], ["ppo"], range(35), SMALL, vary).runs

    def sizes(runs, together):
        jobs = groups.jobs_of(runs, together, RunExtras(), False)
        assert all(len({Path(run.folder).parent for run in job}) == 1 for job in jobs)
        return [len(job) for job in jobs]

    assert sizes(runs, 16) == [16, 16, 16, 16, 3, 3]
    assert sizes(runs, None) == [1] * 70
    on_gpu = [
        replace(x, config=x.config | {"setting": x.config["setting"] | {"device": "cuda:0"}})
        for x in runs
    ]
    assert sizes(on_gpu, None) == [18, 18, 17, 17]


def test_a_group_whose_shared_work_fails_goes_on_in_smaller_ones(monkeypatch, trained):
    serve = batch.Batch.serve

    def too_large(self, present):
        if len(present) > 2:
            raise RuntimeError("out of room")
        return serve(self, present)

    monkeypatch.setattr(batch.Batch, "serve", too_large)
    with pytest.warns(UserWarning, match="4 runs of a group go on in smaller ones.*out of room"):
        assert len(grid("together", seeds=4, together=4).finished) == 4
    assert [len(each) for each in trained] == [4, 2, 2]


def test_a_sweep_trains_several_trials_in_one_group(trained):
    options = SMALL | {f"ppo.{name}": each for name, each in TINY.items()}
    given = {"setting": "incremental_rl", "method": "ppo", "search": "ppo.lr", "options": options}
    with loud():
        results = run_sweep(**given, trials=2, output="out", jobs=1, together=4)
    assert ([len(each) for each in trained], len(results.trials)) == ([4], 2)
    assert load_results("out/trial1/seed101").notes == [groups.NOTE.format(4)]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_group_that_a_signal_stops_resumes_as_if_unbroken(number, monkeypatch, tmp_path):
    toys.write_held_method(tmp_path, hold := tmp_path / "hold")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "held", raising=False)
    flags = ["bench", "--setting", "incremental_rl", *toys.SMALL_FLAGS, *toys.HELD_FLAGS]
    flags += ["--seeds", "2", "--together", "2", "--output"]
    with toys.start_sequoia(*flags, "stopped") as process:
        wait_until(lambda: list(tmp_path.glob("held-*")), process)
        process.send_signal(number)
        hold.unlink()
        assert process.wait() in (128 + number, -number)
    (worker,) = (int(each.name.removeprefix("held-")) for each in tmp_path.glob("held-*"))
    wait_until(lambda: not toys.is_running(worker))
    assert (len(list(tmp_path.rglob("checkpoint.pt"))), finished_runs("stopped")) == (2, {})
    assert main([*flags, "stopped"]) == main([*flags, "unbroken"]) == 0
    assert finished_runs("stopped") == finished_runs("unbroken")
