"""Our MinAtar games against the MinAtar package, and our PPO on Breakout against rejax's.

python -m perf.minatar agreement [RUN_FOLDER...]
python -m perf.minatar [speed]
"""

import argparse
from pathlib import Path

from perf.minatar import agreement, speed
from perf.reporting import exit_if_missed, print_machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.set_defaults(command="speed", rounds=speed.ROUNDS)
    commands = parser.add_subparsers(dest="command")
    agrees = commands.add_parser("agreement", help=agreement.__doc__)
    agrees.add_argument("folders", nargs="*", type=Path, help="compare only these runs' policies")
    agrees.add_argument("--most_steps", type=int, default=20_000_000, help="for each policy")
    times = commands.add_parser("speed", help=speed.__doc__)
    times.add_argument("--rounds", type=int, default=speed.ROUNDS, help="of PPO")
    given = parser.parse_args()
    if given.command == "agreement":
        exit_if_missed(agreement.check(given.folders, given.most_steps))
    else:
        print_machine()
        exit_if_missed(speed.check_stepping() + speed.check_training(given.rounds))


if __name__ == "__main__":
    main()
