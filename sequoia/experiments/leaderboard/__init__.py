"""Run folders from anywhere, merged into rankings with their uncertainty."""

from sequoia.experiments.leaderboard.building import build_leaderboard

__all__ = ["build_leaderboard"]
