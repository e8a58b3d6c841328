"""PPO's steps a second on each backend, on the GPU if there is one."""

from unittest import mock

from perf.timing import HORIZON, time_ppo
from sequoia.core.capture import choice
from sequoia.core.devices import describe_hardware, describe_versions, resolve_device

ENVS = 64


def report(label: str, backend: str, device: str, updates: int) -> None:
    timing = time_ppo(backend, device, ENVS, updates)
    print(
        f"{label:<25}{timing.steps_per_second:>11,.0f} steps/s"
        f"  {timing.capture_seconds:5.1f} s to capture  return {timing.final_return:.0f}",
        flush=True,
    )


def main() -> None:
    device = resolve_device("auto")
    print(describe_hardware(device), describe_versions(), sep="\n")
    print(f"PPO on CartPole-v1, {ENVS} environments x {HORIZON} steps, on {device}")
    for backend, updates in (("eager", 50), ("recorded", 50), ("compile", 200)):
        report(backend, backend, str(device), updates)
    if device.type != "cuda":
        print(f"{'graph':<25}not measured: there is no CUDA device")
        return
    report("graph", "graph", str(device), updates=200)
    with mock.patch.object(choice, "BATCHES_THAT_REPAY_COMPILING", 0):
        report("graph, compiled kernels", "graph", str(device), updates=200)


if __name__ == "__main__":
    main()
