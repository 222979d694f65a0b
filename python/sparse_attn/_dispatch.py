"""Calls an op directly, or through PyTorch's dispatcher when something is watching."""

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
        self.returns_list = schema.endswith("[]")

        def run(*values: Any) -> Tensor | list[Tensor]:
            outputs = allocate(None, values)
            launch(outputs, values)
            return outputs if self.returns_list else outputs[0]

        def shapes(*values: Any) -> Tensor | list[Tensor]:
            outputs = allocate(None, values)
            return outputs if self.returns_list else outputs[0]

        name = launch.__name__
        custom = torch.library.custom_op(
            f"sparse_attn::{name}", run, mutates_args=(), schema=schema
        )
        custom.register_fake(shapes)
        self.registered = getattr(torch.ops.sparse_attn, name).default

    def call(self, out: Tensor | None, values: Values) -> list[Tensor]:
        if not (is_compiling() or is_watched(values)):
            outputs = self.allocate(out, values)
            self.launch(outputs, values)
            return outputs
        results = self.registered(*values)
        first, *others = results if self.returns_list else [results]
        return [first if out is None else copy_into(out, first), *others]
