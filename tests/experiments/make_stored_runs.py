"""How the runs under stored_runs/ were made: `python -m tests.experiments.make_stored_runs`.

They stand for users' folders, so a release that cannot open them is at fault. Once a format
version has been released, never make its runs again.
"""

from pathlib import Path

from sequoia.experiments import run_in_folder
from sequoia.methods import EWC, PPO
from sequoia.results.results import FORMAT_VERSION
from sequoia.settings import IncrementalRLSetting
from tests.experiments.breaks import crash

STORED_RUNS = Path(__file__).parent / "stored_runs"


def main():
    setting = IncrementalRLSetting(
        dataset="CartPole-v1",
        train_task_schedule=[{"length": 0.5}, {"length": 1.0}],
        train_steps_per_task=128,
        batch_size=4,
        max_episode_steps=40,
        test_episodes_per_task=3,
        eval_every=96,
        device="cpu",
        backend="eager",
    )

    def method():
        options = {"horizon": 8, "epochs": 2, "minibatches": 2, "hidden": [8]}
        return PPO(strategies=[EWC(strength=10, samples=16)], lr="linear(0.01,0)", **options)

    folder = STORED_RUNS / f"format_{FORMAT_VERSION}"
    folder.mkdir()
    run_in_folder(setting, method(), folder / "finished")
    # The checkpoint is at step 192, in the second task, and the log goes a line further.
    crash(setting, method(), folder / "unfinished", 230, checkpoint_every=192)
    for pattern in ("*/*.png", "*/.lock", "*/checkpoint.previous.pt"):
        for path in folder.glob(pattern):
            path.unlink()


if __name__ == "__main__":
    main()
