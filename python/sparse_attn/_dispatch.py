"""Calls an op directly, or through PyTorch's dispatcher when something is watching."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from sparse_attn._binding import is_watched

Values = tuple[Any, ...]


def require_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"'{name}' must be a tensor, but is a {type(value).__name__}")
    return value


def copy_into(out: Tensor, result: Tensor) -> Tensor:
    """Refuses what `copy_` would broadcast or convert."""
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise ValueError(
            f"'out' must be {result.dtype} {list(result.shape)} on {result.device}, "
            f"but is {out.dtype} {list(out.shape)} on {out.device}"
        )
    return out.copy_(result)


def as_list(results: Tensor | Sequence[Tensor] | None) -> list[Tensor]:
    """What a registered op returned."""
    return [] if results is None else [results] if isinstance(results, Tensor) else list(results)


def register(
    name: str, schema: str, run: Callable[..., list[Tensor]], fake: Callable[..., list[Tensor]]
) -> Callable[..., Any]:
    """Defines `torch.ops.sparse_attn.<name>`, from functions that give a list of results."""

    def as_declared(results: list[Tensor]) -> Any:
        if schema.endswith("[]"):
            return results
        return results[0] if len(results) == 1 else tuple(results) or None

    custom = torch.library.custom_op(
        f"sparse_attn::{name}",
        lambda *values: as_declared(run(*values)),
        mutates_args=re.findall(r"!\)\S* (\w+)", schema),
        schema=schema,
    )
    custom.register_fake(lambda *values: as_declared(fake(*values)))
    overload: Callable[..., Any] = getattr(torch.ops.sparse_attn, name).default
    return overload


class Op:
    """One function of the binding, registered as `torch.ops.sparse_attn.<name>`.

    `allocate(out, values)` gives the outputs, with `out` as the first unless it is None. It is
    also the shape function, so it may use only arithmetic on sizes.
    """

    def __init__(
        self,
        launch: Callable[[Sequence[Tensor], Values], None],
        schema: str,
        allocate: Callable[[Tensor | None, Values], list[Tensor]],
    ) -> None:
        self.launch, self.allocate = launch, allocate

        def run(*values: Any) -> list[Tensor]:
            outputs = allocate(None, values)
            launch(outputs, values)
            return outputs

        self.registered = register(launch.__name__, schema, run, lambda *v: allocate(None, v))

    def call(self, out: Tensor | None, values: Values) -> list[Tensor]:
        if not (is_compiling() or is_watched(values)):
            outputs = self.allocate(out, values)
            self.launch(outputs, values)
            return outputs
        results = as_list(self.registered(*values))
        return results if out is None else [copy_into(out, results[0]), *results[1:]]
