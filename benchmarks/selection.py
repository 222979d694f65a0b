"""stem_tpd with its defaults, on one prompt's random scores, inside a CUDA graph."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

import sparse_attn
from benchmarks.harness import Call, Contender, Race, graph_timer, timer_for
from benchmarks.stated import shape_name


def with_topk(logits: Tensor, *lengths: Tensor) -> Tensor:
    """The same selection from PyTorch's ops, for a whole prompt."""
    n = logits.size(-1)
    budget = n if n < 56 else n // 5 + 30 if n < 160 else n // 10 + 30
    cutoff = logits.topk(budget, sorted=False).values.amin(-1, keepdim=True)
    column = torch.arange(n, device=logits.device)
    behind = column[:, None] - column
    fixed = (column < 4) | ((behind >= 0) & (behind < 4))
    return (((logits >= cutoff) & (behind >= 0)) | fixed).view(torch.uint8)


def _random_logits(shape: tuple[int, ...], device: str) -> Tensor:
    logits = torch.randn(shape, dtype=torch.bfloat16, device=device)
    future = torch.ones(shape[-2:], dtype=torch.bool, device=device).triu(1)
    # Adding 0 turns -0 to +0, which torch.topk does not tell apart.
    return logits.masked_fill(future, -torch.inf) + 0


def _hpc_ops() -> Callable[..., Tensor]:
    import hpc

    return hpc.stem_tpd  # type: ignore[no-any-return]


def _race_on(device: str, tokens: int) -> Race:
    n = tokens // 128
    shape = 1, 32 if tokens < 2**20 else 4, n, n
    inputs = [_random_logits(shape, device) for _ in range(4)]
    length = torch.tensor([tokens], dtype=torch.int32, device=device)
    expected = with_topk(inputs[0])

    def prepare(find: Callable[[], Callable[..., Tensor]]) -> Call:
        op, logits = find(), cycle(inputs)
        return lambda: op(next(logits), length, length, length)

    def error(mask: Tensor) -> float:
        return float((mask != expected).sum() / mask.numel())

    ops: dict[str, Callable[[], Callable[..., Tensor]]] = {
        "SparseAttn": lambda: sparse_attn.stem_tpd,
        "torch.topk": lambda: with_topk,
        "hpc-ops stem_tpd": _hpc_ops,
    }
    contenders = [
        Contender(name, partial(prepare, find), error, bytes=3 * expected.numel())
        for name, find in ops.items()
    ]
    return Race("stem_tpd", shape_name(tokens), timer_for(device, graph_timer), contenders)


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    for tokens in sizes or [8192, 32768, 131072, *([] if device == "cpu" else [2**20])]:
        yield _race_on(device, tokens)
