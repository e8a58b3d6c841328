"""Handing runs to workers, wherever those are, and training them there."""

import gc
import os
import pickle
import re
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import zip_longest
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

import cloudpickle  # type: ignore[import-untyped]
import torch

from sequoia.config.options import read_option
from sequoia.core.errors import UsageError, warn
from sequoia.core.memory import free_bytes
from sequoia.experiments.grid.cluster import Cluster
from sequoia.experiments.grid.groups import Job, halves_of, jobs_of, train_together
from sequoia.experiments.grid.options import WorkerOptions
from sequoia.experiments.grid.runs import GridRun, RunExtras, failure_of
from sequoia.experiments.grid.worker import LocalWorker, Outcome
from sequoia.parallel.process import available_cores
from sequoia.parallel.signals import Interrupts
from sequoia.results.results import RESULTS

_SECONDS_BETWEEN_POLLS = 0.02
_MOST_ATTEMPTS = 3
_ADVICE = "The same command goes on from here."
#: A CUDA context with its libraries, and the buffers of a run with small networks.
BYTES_OF_A_WORKER = 2 * 2**30
_LACK_OF_MEMORY = re.compile(r"CUDA.* out of memory|_ALLOC_FAILED|cuda:\d+ has .* free")


class Worker(Protocol):
    """Trains one job at a time. `LocalWorker` describes each call."""

    def is_ready(self) -> bool: ...
    def start(self, packed_run: bytes, folder: Path) -> None: ...
    def poll(self) -> Outcome | None: ...
    def interrupt(self) -> None: ...
    def close(self) -> None: ...


class Pool(ExitStack):
    """Workers that start when they are first needed, and serve until the pool is closed."""

    def __init__(
        self, jobs: Any, ray: str | None, run_options: Mapping[str, Any], together: Any = None
    ) -> None:
        super().__init__()
        self._jobs = read_option(WorkerOptions, "jobs", jobs)
        self.together = read_option(WorkerOptions, "together", together)
        self._extras = RunExtras(**run_options)
        #: Each worker's GPUs, if it is a local one that trains on them.
        self._workers: dict[Worker, str | None] = {}
        self._places: list[str] | None = None
        self._cluster = None if ray is None else self.enter_context(Cluster(ray))

    def check(self, runs: Sequence[GridRun]) -> None:
        """Refuse runs that one kind of worker cannot train as they ask."""
        devices = {str(run.device) if run.is_pinned else run.device.type for run in runs}
        if len(devices) > 1:
            raise UsageError(
                f"A grid trains on one device, not on {' and '.join(sorted(devices))}. "
                "Give --device, or run a grid for each Setting."
            )
        if self._cluster is not None and any(run.is_pinned for run in runs):
            raise UsageError(
                f"Ray chooses each run's GPU, so the device cannot be {devices.pop()}. "
                "Give --device cuda."
            )

    def train(
        self, root: Path, runs: Sequence[GridRun], on_end: Callable[[GridRun, Outcome], None]
    ) -> None:
        """Train every run. The first Ctrl-C or SIGTERM lets them save, and the second does not."""
        if self._extras.gif:
            for run in {Path(run.folder).parent: run for run in runs}.values():
                run.check_filmable()
        jobs = jobs_of(runs, self.together, self._extras, self._cluster is not None)
        waiting = deque((job, self._pack(job)) for job in jobs)
        busy: dict[Worker, tuple[Job, bytes]] = {}
        attempts, has_interrupted = Counter[str](), False
        shared_a_gpu: dict[Worker, bool] = {}
        if runs and self._cluster is not None:
            # First, since Ray sets signal handlers of its own.
            self._cluster.connect()
        with Interrupts(lambda: True, lambda: _ADVICE, "Letting the runs save") as signals:
            while busy or (waiting and not signals.is_pending):
                if signals.is_pending and not has_interrupted:
                    has_interrupted = True
                    for worker in busy:
                        worker.interrupt()
                if waiting and not signals.is_pending:
                    self._hire(waiting[0][0][0], len(waiting) + len(busy))
                    for worker in self._workers:
                        if waiting and worker not in busy and worker.is_ready():
                            job, packed = busy[worker] = waiting.popleft()
                            attempts[job[0].folder] += 1
                            shared_a_gpu[worker] = self._shares_a_gpu(worker)
                            folder = root / job[0].folder if len(job) == 1 else root
                            worker.start(packed, folder.absolute())
                time.sleep(_SECONDS_BETWEEN_POLLS)
                for worker in list(busy):
                    if (outcome := worker.poll()) is None:
                        continue
                    job, packed = busy.pop(worker)
                    if len(job) > 1:
                        again = _end_group(worker, job, outcome, root, on_end, signals.is_pending)
                        waiting.extendleft((half, self._pack(half)) for half in halves_of(again))
                        continue
                    (run,) = job
                    was_crowded = shared_a_gpu[worker] or self._shares_a_gpu(worker)
                    if was_crowded and self._jobs is None and lacked_gpu_memory(outcome.error):
                        self._make_room(worker)
                        waiting.appendleft((job, packed))
                    elif outcome.was_lost and attempts[run.folder] < _MOST_ATTEMPTS:
                        waiting.appendleft((job, packed))
                    elif outcome.error is None or not signals.is_pending:
                        on_end(run, outcome)

    def size_for(self, run: GridRun) -> int:
        """Count the runs like this one that can train at once."""
        self.check([run])
        if self._cluster is None:
            return len(self._places_for(run)) or self._jobs or available_cores()
        self._cluster.connect()
        places = self._cluster.places(run.device)
        return self._jobs or places

    def _hire(self, run: GridRun, runs: int) -> None:
        """Add workers, up to one for each run that is left."""
        device = run.device
        for index in range(len(self._workers), min(self.size_for(run), runs)):
            worker: Worker
            if self._cluster is not None:
                worker, gpus = self._cluster.worker(device), None
            else:
                gpus = self._places[index] if self._places else None
                worker = LocalWorker({"CUDA_VISIBLE_DEVICES": gpus} if gpus else {})
            self._workers[worker] = gpus
            self.callback(worker.close)

    def _places_for(self, run: GridRun) -> list[str]:
        # Worked out once, before the workers take their memory.
        if self._places is None:
            device = run.device
            pinned = device if run.is_pinned else None
            self._places = gpu_places(pinned, self._jobs) if device.type == "cuda" else []
        return self._places

    def _shares_a_gpu(self, worker: Worker) -> bool:
        gpus = self._workers[worker]
        return gpus is not None and list(self._workers.values()).count(gpus) > 1

    def _make_room(self, worker: Worker) -> None:
        """Let go of a worker whose GPU was full, unless it is the last one there."""
        if self._places is not None and self._shares_a_gpu(worker):
            del self._places[list(self._workers).index(worker)], self._workers[worker]
            worker.close()

    def _pack(self, job: Job) -> bytes:
        try:
            return cloudpickle.dumps((job, self._extras))
        except Exception as error:
            raise UsageError(
                f"The run {job[0].folder} cannot be sent to a worker process: {error}."
            ) from None


def _end_group(
    worker: Worker,
    job: Job,
    outcome: Outcome,
    root: Path,
    on_end: Callable[[GridRun, Outcome], None],
    is_stopping: bool,
) -> Job:
    """Tell of the runs that have ended. Return those that may do better in a smaller group."""
    if not outcome.of_each_run:
        # Its threads may still hold their folders.
        worker.close()
    again, outcomes = {}, outcome.of_each_run or [replace(outcome, is_shared=True)] * len(job)
    for place, (run, each) in enumerate(zip(job, outcomes, strict=True)):
        if each.is_shared and (root / run.folder / RESULTS).exists():
            on_end(run, Outcome())
        elif each.is_shared or lacked_gpu_memory(each.error):
            again[place] = each.error
        elif each.error is None or not is_stopping:
            on_end(run, each)
    if again and not is_stopping:
        warn(f"{len(again)} runs of a group go on in smaller ones. {again[min(again)]}")
    return tuple(job[place] for place in again)


def serve(connection: Connection) -> None:
    """What a worker process runs: it answers each packed job with its `Outcome`."""
    with suppress(KeyboardInterrupt):
        connection.send(None)
        while True:
            connection.send(_train(*connection.recv()))
            # A run's tensors hang in reference cycles, and the next run needs the memory.
            gc.collect()


def _train(packed: bytes, folder: str) -> Outcome:
    # For each run, since the one before may have changed it.
    torch.set_num_threads(1)
    try:
        job, extras = pickle.loads(packed)
        if len(job) > 1:
            return train_together(job, Path(folder), extras)
        return job[0].train(Path(folder), extras)
    except Exception as error:
        return failure_of(error)
    except KeyboardInterrupt:
        return Outcome(error="A signal stopped its worker process.", was_interrupted=True)
    finally:
        sys.stdout.flush()


def gpu_places(pinned: torch.device | None, jobs: int | None) -> list[str]:
    """Return each worker's CUDA_VISIBLE_DEVICES, with the GPUs taking turns.

    With `jobs` unset, a GPU gets as many as its free memory and its share of the cores allow.
    """
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else list(map(str, range(count)))
    # A worker sees its GPU as cuda:0, so a run's configuration is the same on any of them. But a
    # run that names its GPU must see them all.
    gpus = (
        {",".join(names): pinned}
        if pinned
        else {name: torch.device("cuda", index) for index, name in enumerate(names)}
    )
    if jobs is not None:
        return [list(gpus)[index % len(gpus)] for index in range(jobs)]
    cores = max(1, available_cores() // len(gpus))
    places = [[name] * _workers_on(device, cores) for name, device in gpus.items()]
    return [name for turn in zip_longest(*places) for name in turn if name is not None]


def lacked_gpu_memory(error: str | None) -> bool:
    """Tell whether a run's error says that its GPU was full."""
    return bool(_LACK_OF_MEMORY.search(error or ""))


def _workers_on(device: torch.device, cores: int) -> int:
    if cores == 1:
        # Asking would take a context's worth of memory.
        return 1
    return min(cores, max(1, (free_bytes(device) or 0) // BYTES_OF_A_WORKER))
