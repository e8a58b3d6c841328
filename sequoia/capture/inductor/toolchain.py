"""Running the C++ compiler with Inductor's flags, and as seldom as can be."""

import shutil
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from filelock import FileLock
from torch._inductor import codecache, cpp_builder, cpu_vec_isa

_HEADER = "#include <torch/csrc/inductor/cpp_prefix.h>\n"
_VECTORS = {"AVX512": cpu_vec_isa.VecAVX512, "AVX2": cpu_vec_isa.VecAVX2}
# Debugging tables only lengthen a build.
_FLAGS = ("-g0",)


def known_vectors() -> AbstractContextManager[object]:
    """Tell Inductor the CPU's vectors, which it would find by six trial builds."""
    if (kind := _VECTORS.get(torch.backends.cpu.get_cpu_capability())) is None:
        return nullcontext()
    vectors = [type(kind.__name__, (kind,), {"__bool__": lambda _: True})()]
    return mock.patch.object(cpu_vec_isa, "valid_vec_isa_list", vectors.copy)


def start_on_header() -> Future[str]:
    """Precompile torch's headers, which are most of each build, while Inductor writes kernels."""
    options = _options(precompiling=True)
    compiler = cpp_builder.get_compiler_version_info(options.get_compiler())
    command = cpp_builder.CppBuilder("header", "header", options).get_command_line()
    _, path = codecache.write(_HEADER, "h", extra=f"{command}{compiler}{torch.__version__}")
    builder, done = cpp_builder.CppBuilder(path, path, options), Path(f"{path}.done")

    def build() -> str:
        with FileLock(f"{path}.lock"):
            if not done.exists():
                builder.build()
                done.touch()
        return path

    worker = ThreadPoolExecutor(1)
    future = worker.submit(build)
    worker.shutdown(wait=False)
    return future


def build_kernels(kernels: str, header: Future[str], library: Path) -> None:
    """Build Inductor's kernels into `library`, with the header if that is ready."""
    options = _options()
    if header.done() and header.exception() is None:
        options.precompiled_header = header.result()
    _build(_HEADER + kernels, options, library)


def build_runtime(source: Path, library: Path) -> None:
    """Build a file that has no need of torch, with products and sums fused."""
    # For some AMD CPUs GCC would leave a lone sum unfused, and a row's bits depend on its tile.
    flags = "-ffp-contract=fast", "--param=avoid-fma-max-bits=0"
    with known_vectors():
        _build(source.read_text(), _options(*flags), library)


def _options(*flags: str, **keywords: Any) -> Any:
    return cpp_builder.CppTorchDeviceOptions(
        cpu_vec_isa.pick_vec_isa(), device_type="cpu", extra_flags=_FLAGS + flags, **keywords
    )


def _build(source: str, options: Any, library: Path) -> None:
    # Apart from the cache, whose path the builder would not quote.
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "source.cpp")).write_text(source, encoding="utf-8")
        builder = cpp_builder.CppBuilder("library", str(path), options, folder)
        builder.build()
        shutil.copyfile(builder.get_target_file_path(), library)
