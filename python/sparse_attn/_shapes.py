"""The sizes and types of outputs, for real and for fake tensors."""

import torch
from torch import Tensor

from sparse_attn._dispatch import Values, require_tensor


# These two give some size for any wrong argument, which leaves the message to the runtime.
def size_of(tensor: object, dimension: int) -> int:
    return tensor.size(dimension) if isinstance(tensor, Tensor) and dimension < tensor.dim() else 0


def blocks_in(tokens: int, block_size: int) -> int:
    usable = all(isinstance(n, int | torch.SymInt) for n in (tokens, block_size))
    return (
        (tokens + block_size - 1) // block_size if usable and tokens >= 0 and block_size > 0 else 0
    )


def empty_like(name: str, tensor: object, dtype: torch.dtype | None = None) -> Tensor:
    # Keywords would add half a microsecond to the common case.
    if dtype is None and type(tensor) is Tensor and tensor.is_contiguous():
        return torch.empty_like(tensor)
    return torch.empty_like(
        require_tensor(name, tensor), dtype=dtype, memory_format=torch.contiguous_format
    )


def allocate_attention(out: Tensor | None, values: Values) -> list[Tensor]:
    q, return_lse = values[0], values[-2]
    outputs = [empty_like("q", q) if out is None else out]
    if return_lse:
        device = require_tensor("q", q).device
        outputs.append(torch.empty(q.shape[:2], dtype=torch.float32, device=device))
    return outputs
