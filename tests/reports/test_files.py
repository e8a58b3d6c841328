"""Damaged input, a full disk, and the command line."""

import errno
import json
import os
import subprocess
import sys

import pytest
from filelock import FileLock

from sequoia import RunError, UsageError
from sequoia.cli.main import dispatch
from sequoia.reports.leaderboard import build_leaderboard
from tests.reports.made_runs import made_run, put, store, store_failure

SOUND = made_run(seed=1).to_json()


def altered(**changes):
    return json.dumps(SOUND | changes).encode()


def with_method(method):
    return altered(config=SOUND["config"] | {"method": method})


DAMAGED = {
    "truncated": altered()[:700],
    "empty": b"",
    "binary": bytes(range(256)),
    "nested": b"[" * 100_000,
    "foreign": b'{"accuracy": 0.9}',
    "foreign list": b"[1]",
    "foreign with a version": b'{"format_version": 1, "accuracy": 0.9}',
    "older": altered(format_version=0),
    "nan": altered(test_returns=[[[float("nan")]] * 2] * 3),
    "huge": altered(test_returns=[[[1e200]] * 2] * 3),
    "ragged": altered(test_returns=[[[1.0]], [[1.0], [2.0]]]),
    "no steps": altered(env_steps={}),
    "no options": with_method({"name": "ppo"}),
    "odd strategies": with_method({"name": "ppo", "options": {}, "strategies": ["ewc"]}),
    "odd class": with_method({"name": "ppo", "options": {}, "class": 3}),
    "nan option": with_method({"name": "ppo", "options": {"lr": float("nan")}}),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_or_foreign_results_file_is_named_and_skipped(tmp_path, damage):
    store(tmp_path, made_run())
    (tmp_path / "results.json").write_bytes(DAMAGED[damage])
    built = build_leaderboard(tmp_path)
    assert [row.seeds for board in built.boards for row in board.rows] == [[0]]
    (message,) = built.skipped_files
    assert message.startswith(f"{tmp_path / 'results.json'} ")
    assert message in built.summary()


def test_the_seed_of_a_damaged_file_is_missing(tmp_path):
    store(tmp_path, made_run())
    (tmp_path / "results.json").write_bytes(DAMAGED["truncated"])
    put(tmp_path / "config.json", {"format_version": 1, "config": SOUND["config"]})
    assert build_leaderboard(tmp_path).boards[0].rows[0].missing_seeds == [1]


def test_other_damaged_files_are_named_and_a_foreign_config_is_not(tmp_path):
    store(tmp_path, made_run())
    put(tmp_path / "grid.json", {"format_version": 1, "runs": [{}], "skipped": []})
    put(tmp_path / "failure.json", {"format_version": 1})
    put(tmp_path / "config.json", {"format_version": 7, "editor": "ed"})
    os.mkfifo(tmp_path / "results.json")
    named = [line.split()[0] for line in build_leaderboard(tmp_path).skipped_files]
    assert named == [str(tmp_path / f"{name}.json") for name in ("grid", "results", "failure")]


@pytest.mark.parametrize("name", ["results.json", "grid.json", "failure.json", "config.json"])
def test_a_newer_format_is_refused_by_name(tmp_path, name):
    put(store(tmp_path, made_run()) / name, SOUND | {"format_version": 2})
    with pytest.raises(UsageError, match=f"{name} has format_version 2"):
        dispatch(["leaderboard", str(tmp_path), "--output", str(tmp_path / "board")])
    assert not (tmp_path / "board").exists()


def test_a_full_disk_destroys_nothing(tmp_path, monkeypatch):
    output = tmp_path / "board"
    build_leaderboard(store(tmp_path, made_run())).write(output)
    before = {path: path.read_bytes() for path in output.iterdir()}

    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(RunError, match="No space left on device"):
        build_leaderboard(store(tmp_path, made_run("other"))).write(output)
    assert {path: path.read_bytes() for path in output.iterdir()} == before


def test_a_second_writer_is_refused(tmp_path):
    built = build_leaderboard(store(tmp_path, made_run()))
    with FileLock(tmp_path / ".leaderboard.lock"), pytest.raises(UsageError, match="Another"):
        built.write(tmp_path)


def test_the_command_prints_and_writes_every_format(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store(tmp_path / "a", made_run("first", score=0.75))
    store(tmp_path / "b", made_run("second", score=0.25))
    dispatch(["leaderboard", "a", "--Output=out/board", "b"])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["1-2", "tie", "first", "1/1", "0.750", "0.750", "1.00"] in lines
    written = {path.suffix for path in tmp_path.glob("out/board/*")}
    assert written == {".html", ".md", ".csv", ".tex", ".json", ".png", ".pdf"}


def test_a_grid_in_which_everything_failed_has_a_board(tmp_path):
    store_failure(tmp_path, made_run(), "It broke.")
    html, markdown, *_ = build_leaderboard(tmp_path).write(tmp_path)
    assert all("ppo: seed 0 failed: It broke." in path.read_text() for path in (html, markdown))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: DIR"),
        (["nowhere"], "nowhere does not exist"),
        (["file"], "file is not a folder"),
        (["empty"], "No runs were found in empty"),
        (["foreign"], "foreign/results.json was not written by Sequoia"),
        (["runs", "--ouput", "x"], "Did you mean '--output'"),
        (["runs", "--output"], "expected one argument"),
        (["runs", "--output="], "--output needs a value"),
        (["runs", "--output", "file"], "It is a file"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    store(tmp_path / "runs", made_run())
    store(tmp_path / "empty")
    put(tmp_path / "file", {})
    put(tmp_path / "foreign" / "results.json", {})
    with pytest.raises(UsageError, match=message):
        dispatch(["leaderboard", *arguments])


def test_the_help_names_the_flag(capsys):
    dispatch(["leaderboard", "--help"])
    assert "--output DIR" in capsys.readouterr().out


def test_results_and_boards_need_no_torch(tmp_path):
    program = (
        "import sys; from sequoia.cli.main import main; "
        "from sequoia.experiments import build_leaderboard, load_results; "
        "load_results(sys.argv[2] + '/run0').summary(); "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", program, "leaderboard", store(tmp_path, made_run())]
    assert "incremental_rl on toy-v1" in subprocess.check_output(command, text=True)
