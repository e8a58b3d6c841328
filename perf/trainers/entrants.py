"""Each way to do a `Work`, as a process."""

import os
import sys
from dataclasses import asdict, dataclass, replace

from perf.processes import peer_python, report_of
from perf.trainers.work import Work

_PEERS = {
    "rejax": ("rejax==0.1.3", "gymnax==0.0.9", "jax==0.10.2"),
    "sb3": ("stable-baselines3==2.9.*",),
}


@dataclass(frozen=True, eq=False)
class Entrant:
    name: str
    trainer: str
    options: dict

    def do(self, work: Work) -> dict:
        is_ours = self.trainer == "sequoia"
        python = sys.executable if is_ours else peer_python(self.trainer, _PEERS[self.trainer])
        given = asdict(replace(work, options=self.options))
        return report_of(f"perf.trainers.with_{self.trainer}", given, python)


def ours(backend: str) -> Entrant:
    return Entrant(f"ours, {backend}", "sequoia", {"backend": backend})


# Small networks are often faster on one core, so each peer gets both chances.
_CORES = sorted({1, os.cpu_count() or 1})
REJAX = [Entrant(f"rejax, cores: {each}", "rejax", {"cores": each}) for each in _CORES]
SB3 = [Entrant(f"SB3, threads: {each}", "sb3", {"threads": each}) for each in _CORES]
