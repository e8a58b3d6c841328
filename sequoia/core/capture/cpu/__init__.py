"""The compile backend on the CPU: Inductor's kernels, replayed over fixed memory.

A small network's step is a few microseconds of arithmetic, and Inductor's own wrappers spend ten
times that on passing and allocating tensors. A tape's memory never moves, so here that is done
once, as a CUDA graph does it.
"""

from sequoia.core.capture.cpu.program import compile_for_cpu

__all__ = ["compile_for_cpu"]
