"""Run folders from anywhere, merged into rankings with their uncertainty."""

from sequoia.experiments.leaderboard.board import Board, Leaderboard, Row
from sequoia.experiments.leaderboard.building import build_leaderboard

__all__ = ["Board", "Leaderboard", "Row", "build_leaderboard"]
