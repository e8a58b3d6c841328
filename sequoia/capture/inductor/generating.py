"""Having Inductor write a graph's kernels, and building them into one library.

Importing the compiler takes seconds, so this module is imported only for a build.
"""

import ast
import threading
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor, fx
from torch._inductor import config
from torch._inductor.graph import GraphLowering

from sequoia.capture.inductor import toolchain
from sequoia.capture.inductor.cache import CONSTANTS, LIBRARY, PLAN
from sequoia.capture.inductor.convolution import fuse_convolutions
from sequoia.capture.inductor.options import OPTIONS
from sequoia.capture.inductor.rewrites import rewrite, write_out_adam

_OPTIONS: dict[str, Any] = {
    # The plan is to be one plain Python function, written anew.
    "cpp_wrapper": False,
    "graph_partition": False,
    "fx_graph_cache": False,
    # A build serves every later run, so these do not follow what this one may have set.
    "max_autotune": False,
    "max_autotune_gemm": False,
    "freezing": False,
    "assert_indirect_indexing": True,
    "cpp.enable_unsafe_math_opt_flag": False,
    "cpp.enable_floating_point_contract_flag": "off",
    "cpp.threads": -1,
    # A vector's masked loads cost more than the two or three plain ones that they stand for.
    "cpp.enable_loop_tail_vec": False,
}

# Takes its addresses as one array, as the runtime's loop gives them.
_ENTRY = """
extern "C" void {name}(void** addresses) {{ {name}_body({arguments}); }}
"""
# The options, and the way out of Inductor, hold for the whole process.
_ONE_BUILD_AT_A_TIME = threading.Lock()


class _Written(BaseException):
    """Leaves Inductor once it has written its code, past its handlers of errors."""


def build(graph: fx.Graph, arguments: list[Tensor], folder: Path) -> None:
    """Write the kernels' library, the plan that calls them, and its constants into `folder`."""
    own_kernels = fuse_convolutions(graph)
    rewrite(graph)
    write_out_adam(graph)
    with _ONE_BUILD_AT_A_TIME, config.patch(OPTIONS | _OPTIONS), toolchain.known_vectors():
        header = toolchain.start_on_header()
        code, constants = _code_of(fx.GraphModule({}, graph), arguments)
        statements = ast.parse(code).body
        kernels = own_kernels + "".join(map(_kernel_in, statements))
        toolchain.build_kernels(kernels, header, folder / LIBRARY)
    (folder / PLAN).write_text(_plan_in(statements), encoding="utf-8")
    torch.save(constants, folder / CONSTANTS)


def _code_of(module: fx.GraphModule, arguments: list[Any]) -> tuple[str, dict[str, Tensor]]:
    def write(lowering: GraphLowering) -> NoReturn:
        raise _Written(lowering.codegen()[0].value, dict(lowering.constants))

    try:
        # Inductor would go on to build each kernel as an extension module of its own.
        with mock.patch.object(GraphLowering, "compile_to_module", write), torch.no_grad():
            torch._inductor.compile(module, arguments)
    except _Written as written:
        return written.args
    # It writes no code for a graph with nothing to do.
    return "def call(args): return ()", {}


def _plan_in(statements: list[ast.stmt]) -> str:
    """Return the function `call`, with the imports and aliases that it needs.

    Its kernels and `extern_kernels` are left undefined, since they would import the compiler.
    """
    needed, kept = {"call"}, []
    for statement in reversed(statements):
        if _names_defined_by(statement) & needed and not _kernel_in(statement):
            kept.append(ast.unparse(statement))
            needed |= {each.id for each in ast.walk(statement) if isinstance(each, ast.Name)}
            needed.discard("extern_kernels")
    return "\n".join(reversed(kept))


def _names_defined_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Assign([ast.Name(name)]) | ast.FunctionDef(name):
            return {name}
        case ast.Import(aliases) | ast.ImportFrom(names=aliases):
            return {each.asname or each.name for each in aliases}
    return set()


def _kernel_in(statement: ast.stmt) -> str:
    """Return the C++ of the kernel that a statement defines, if it defines one."""
    match statement:
        case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(attr="cpp_pybinding"), given)):
            types, source = map(ast.literal_eval, given)
            body = source.replace(" kernel(", f" {name}_body(", 1)
            casts = ", ".join(f"({each})addresses[{index}]" for index, each in enumerate(types))
            return body + _ENTRY.format(name=name, arguments=casts)
    return ""
