"""A .mlir program as a callable."""

import functools
import hashlib
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sparse_attn import _binding
from sparse_attn._dispatch import Values, as_list, copy_into, register

_READ, _WRITTEN, _INTEGER = range(3)

# A graph names a program by a digest of its source, which also suits PyTorch's caches on disk.
_PROGRAMS: weakref.WeakValueDictionary[str, "Program"] = weakref.WeakValueDictionary()


class CompileError(ValueError):
    """The compiler's diagnostics, with their places in the source."""


class Program:
    """A compiled function. Call it with tensors and integers, by position or `sparse_attn.name`.

    It returns its one result, or a tuple of them. A cache that it updates changes in place, and is
    no result. The keywords `out` (a tensor for each result) and `validate` are as in
    `paged_prefill`, unless an argument has that name.
    """

    def __init__(self, compiled: _binding.JitProgram, digest: str) -> None:
        self._compiled, self._digest = compiled, digest
        self._kinds = [
            _INTEGER if dtype == "int" else _WRITTEN if written else _READ
            for _, dtype, written in compiled.arguments
        ]
        self._registered = _register_program(len(compiled.results), _WRITTEN in self._kinds)
        self.name = compiled.name
        self.argument_names = tuple(name for name, _, _ in compiled.arguments)
        self.result_names = tuple(name for name, _, _ in compiled.results)

    def __repr__(self) -> str:
        arguments, results = ", ".join(self.argument_names), ", ".join(self.result_names)
        return f"<Program {self.name}({arguments}) -> ({results})>"

    def __call__(self, /, *given: Tensor | int, **named: Any) -> Any:
        arguments, outputs, validate = given, None, False
        if named or len(given) != len(self.argument_names):
            arguments, outputs, validate = self._bind(given, named)
        if not (torch.compiler.is_compiling() or _binding.is_watched(arguments)):
            outputs = self._compiled.run(outputs, arguments, validate)
        else:
            lists = [
                [x for i, x in enumerate(arguments) if self._kinds[i] == kind]
                for kind in (_READ, _WRITTEN, _INTEGER)
            ]
            results = as_list(self._registered(self._digest, validate, *lists))
            outputs = results if outputs is None else list(map(copy_into, outputs, results))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _bind(
        self, given: Values, named: dict[str, Any]
    ) -> tuple[Values, Sequence[Tensor] | None, bool]:
        """The arguments in order, `out` and `validate`."""
        names = self.argument_names[len(given) :]
        missing = [name for name in names if name not in named]
        unknown = [name for name in named if name not in (*names, "out", "validate")]
        if missing or unknown or len(given) > len(self.argument_names):
            raise TypeError(
                f"{self.name} takes ({', '.join(self.argument_names)}), but got "
                f"{len(given)} by position and ({', '.join(named)}) by name"
            )
        out = None if "out" in names else named.get("out")
        outputs = [out] if isinstance(out, Tensor) else out
        if outputs is not None and len(outputs) != len(self.result_names):
            raise ValueError(
                f"'out' must have {len(self.result_names)} tensors, but has {len(outputs)}"
            )
        validate = "validate" not in names and bool(named.get("validate"))
        return (*given, *[named[name] for name in names]), outputs, validate


@functools.cache
def _register_program(results: int, writes: bool) -> Callable[..., Any]:
    """PyTorch traces an op that writes its arguments only if its schema counts its results."""

    def find(digest: str, lists: Sequence[list[Any]]) -> tuple[Program, list[Any]]:
        program, sources = _PROGRAMS[digest], [iter(values) for values in lists]
        return program, [next(sources[kind]) for kind in program._kinds]

    def run(digest: str, validate: bool, *lists: list[Any]) -> list[Tensor]:
        program, arguments = find(digest, lists)
        return list(program._compiled.run(None, arguments, validate))

    def fake(digest: str, validate: bool, *lists: list[Any]) -> list[Tensor]:
        # Compiled code sizes the results, so a graph is specialised on the arguments' shapes.
        program, arguments = find(digest, lists)
        return program._compiled.allocate_for(
            [[int(n) for n in (x.shape if isinstance(x, Tensor) else [x])] for x in arguments],
            next(x for x in arguments if isinstance(x, Tensor)),
        )

    name, alias = ("update", "(a!)") if writes else ("run", "")
    arguments = f"str digest, bool validate, Tensor[] read, Tensor{alias}[] written, int[] integers"
    schema = f"({arguments}) -> ({', '.join(['Tensor'] * results)})"
    return register(f"{name}_program_{results}", schema, run, fake)


def compile(
    source: str | bytes | os.PathLike[str], *, entry: str | None = None, optimize: bool = True
) -> Program:
    """Compiles a program for the CPU and for CUDA at once.

    Args:
        source: MLIR text or bytecode, or the path of a file that holds it. A string is a path
            if it ends in ".mlir" or ".mlirbc" and is one line.
        entry: The function to compile, if there are several.
        optimize: Fold policies, fuse ops and share selections. Only decode's rounding can change.

    Raises:
        CompileError: The program is not valid.
    """
    if isinstance(source, str) and source.endswith((".mlir", ".mlirbc")) and "\n" not in source:
        source = Path(source)
    name = b"<source>"
    if isinstance(source, os.PathLike):
        name, source = os.fsencode(source), Path(source).read_bytes()
    elif isinstance(source, str):
        source = source.encode()

    digest = hashlib.sha256(repr((entry, optimize)).encode() + source).hexdigest()
    program = _PROGRAMS.get(digest)
    if program is None:
        compiled = _binding.JitProgram(source, name, (entry or "").encode(), optimize, CompileError)
        program = _PROGRAMS.setdefault(digest, Program(compiled, digest))
    return program
