"""Each Method's mean over several benchmarks of one Setting."""

from collections import defaultdict
from collections.abc import Sequence

from sequoia.reports.board import Board, Overall, OverallRow
from sequoia.results.statistics import stratified_mean_interval, stratified_rank_ranges


def overalls_of(boards: Sequence[Board]) -> list[Overall]:
    """Return a summary for each Setting in which some Method has met two benchmarks or more."""
    by_setting: dict[str, dict[str, list[Board]]] = defaultdict(lambda: defaultdict(list))
    for board in boards:
        shared = board.conditions
        if "benchmark" in shared and "sweep" not in shared:
            by_setting[shared["setting"]][shared["benchmark"]].append(board)
    found = (_overall(*each) for each in by_setting.items())
    return [each for each in found if each.boards[1:] and each.rows[0].mean]


def _standing_for(boards: list[Board]) -> list[Board]:
    """Return the one board that stands for a benchmark, and none if that is in doubt."""
    boards = [each for each in boards if each.ranks_normalized_scores and not each.has_groups]
    candidates = [each for each in boards if not each.conditions["modified"]] or boards
    return candidates if len(candidates) == 1 else []


def _overall(setting: str, by_benchmark: dict[str, list[Board]]) -> Overall:
    boards = [each for same in by_benchmark.values() for each in _standing_for(same)]
    left_out = [name for name, same in by_benchmark.items() if not _standing_for(same)]
    by_label = [{row.label: row for row in board.ranked_rows} for board in boards]
    labels = dict.fromkeys(label for rows in by_label for label in rows)
    rows = [OverallRow(label, [each.get(label) for each in by_label]) for label in labels]
    # A mean over fewer benchmarks would not compare with the others.
    whole = [row for row in rows if None not in row.parts]
    scores = [[part.scores for part in row.parts if part] for row in whole]
    means = list(map(stratified_mean_interval, scores))
    groups = [[part.group for part in row.parts if part] for row in whole]
    ranks = stratified_rank_ranges(scores, means, groups)
    for row, mean, rank in zip(whole, means, ranks, strict=True):
        row.mean, row.rank = mean, rank
    rows.sort(key=lambda row: (row.mean is None, -row.mean.estimate if row.mean else 0, row.label))
    return Overall(setting=setting, boards=boards, rows=rows, left_out=left_out)
