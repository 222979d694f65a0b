"""Times sparse-compile on many layers of Quest, and the host time of what it generates."""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

from benchmarks.c_entry import Context, describe

LAYER = Path(__file__).parents[1] / "examples/quest_decode.mlir"
OPS_IN_A_LAYER = 4


def model(layers: int) -> str:
    """Each layer has caches of its own, and takes the output of the last as its queries."""
    types = "!tokens, !tokens, !tokens, !cache, !cache, !cache, !tables, !lens, !lens"
    caches = [[f"%{name}{i}" for name in "kvs"] for i in range(layers)]
    lines = [
        LAYER.read_text().replace("func.func @", "func.func private @"),
        "func.func @model(%x0: !tokens, %new: !tokens, %tables: !tables, %lens: !lens, %cu: !lens",
        *(f", {name}: !cache" for names in caches for name in names),
        ") -> !tokens {",
        *(
            f"%x{i + 1} = call @quest_decode(%x{i}, %new, %new, {', '.join(names)}, %tables, "
            f"%lens, %cu) : ({types}) -> !tokens"
            for i, names in enumerate(caches)
        ),
        f"return %x{layers} : !tokens }}",
    ]
    return "\n".join(lines)


def median_seconds(call: Callable[[], object], rounds: int) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=rounds))


def query_and_time(library: ctypes.CDLL, layers: int, requests: int) -> tuple[int, float]:
    """The workspace, and the time of a call. Requests have room for 128K keys, and hold none."""
    q, new, cache, summaries = (
        np.zeros(shape, ml_dtypes.bfloat16)
        for shape in [(requests, 32, 128), (requests, 8, 128), (1, 8, 16, 128), (1, 8, 2, 128)]
    )
    lengths = [np.zeros(shape, np.int32) for shape in [(requests, 8192), requests, requests + 1]]
    arguments = describe([q, new, *lengths, *[cache, cache, summaries] * layers])
    out = q.copy()
    context, needed, results = Context.on_cpu(), ctypes.c_size_t(), describe([out])
    call = ctypes.byref(context), arguments, results
    if library.sparse_attn_model_workspace_size(*call, ctypes.byref(needed)):
        raise RuntimeError("the query failed")
    _workspace = context.provide(needed.value)
    if library.sparse_attn_model(*call):
        raise RuntimeError("the call failed")
    return needed.value, median_seconds(
        lambda: library.sparse_attn_model(*call), 1 if requests else 99
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.compiler", description=__doc__)
    parser.add_argument("layers", type=int, nargs="*", default=[1, 3, 32, 320])
    parser.add_argument("--tool", default="build/bin/sparse-compile")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    print("| Layers | Compiling, s | Workspace for 8 requests, bytes | An empty op, us |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for layers in args.layers:
            source, output = Path(folder, "model.mlir"), Path(folder, f"model{layers}.so")
            source.write_text(model(layers))
            command = partial(subprocess.run, [args.tool, source, "-o", output], check=True)
            compiling = median_seconds(command, args.rounds)
            library = ctypes.CDLL(str(output))
            workspace, _ = query_and_time(library, layers, 8)
            each = query_and_time(library, layers, 0)[1] / layers / OPS_IN_A_LAYER
            print(f"| {layers} | {compiling:.3f} | {workspace} | {each * 1e6:.2f} |")


if __name__ == "__main__":
    main()
