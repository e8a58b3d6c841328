"""Two simulated CUDA devices: `python -m tests.simulated_gpu COMMAND...`.

They compute real numbers, with the CPU's kernels, and measure no speed.
docs/reference/development.md says what they model.
"""

import os

#: Set for a process that has the simulator: `plain`, or `triton` with Triton's interpreter too.
MODE = "SEQUOIA_SIMULATED_GPU"
#: The path of the simulator's library, which the launcher builds.
LIBRARY = "SEQUOIA_SIMULATED_GPU_LIBRARY"


def mode():
    return os.environ.get(MODE)
