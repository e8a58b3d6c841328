"""A Setting of one's own: its own defaults, and an assumption that no built-in Setting makes."""

from dataclasses import dataclass, field, replace
from typing import Any

from sequoia.methods import PPO
from sequoia.settings import DiscreteTaskAgnosticRLSetting


@dataclass(frozen=True, kw_only=True)
class AnnouncedPlanetsSetting(DiscreteTaskAgnosticRLSetting):
    """CartPole on three planets. A Method hears of each move, but never where it is."""

    name = "announced_planets"
    # A child may only tell Methods more than its parent does, or theirs would not run on it.
    assumptions = replace(DiscreteTaskAgnosticRLSetting.assumptions, known_boundaries=True)

    train_task_schedule: Any = field(
        default_factory=lambda: [{"gravity": 9.8}, {"gravity": 3.7}, {"gravity": 24.8}]
    )
    train_steps_per_task: int | None = 20_000
    max_episode_steps: int | None = 200


class TalkativePPO(PPO):
    def on_task_switch(self, task_id):
        super().on_task_switch(task_id)
        print(f"A new task, with label {task_id}")


if __name__ == "__main__":
    results = AnnouncedPlanetsSetting(seed=0).apply(TalkativePPO())
    print(results.summary())
    print(f"Mean return: {results.objective:.0f}")
