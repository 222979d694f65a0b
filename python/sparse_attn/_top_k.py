"""Exact top-k of each row."""

from typing import Literal

import torch
from torch import Tensor

from sparse_attn import _binding
from sparse_attn._dispatch import Op, Values, require_tensor
from sparse_attn._shapes import blocks_in, empty_like, size_of

Order = Literal["ascending", "any"]
Variant = Literal["short", "long", "cluster", "adaptive"]

_ROWS = (
    "Tensor logits, SymInt k, bool return_values, str order, Tensor? block_tables, "
    "int? page_size, SymInt? max_seqlen, str? variant"
)


def _allocate(out: Tensor | None, values: Values) -> list[Tensor]:
    logits, k = require_tensor("logits", values[0]), values[1]
    rows, columns = size_of(logits, 0), blocks_in(k, 1)
    outputs = [logits.new_empty(rows, columns, dtype=torch.int32) if out is None else out]
    if values[2]:
        outputs.append(logits.new_empty(rows, columns))
    return outputs


_DECODE = Op(
    _binding.top_k_per_row_decode,
    f"({_ROWS}, Tensor seq_lens, int next_n, bool validate) -> Tensor[]",
    _allocate,
)
_PREFILL = Op(
    _binding.top_k_per_row_prefill,
    f"({_ROWS}, Tensor row_starts, Tensor row_ends, Tensor? request_ids, bool relative, "
    "bool validate) -> Tensor[]",
    _allocate,
)


def top_k_per_row_decode(
    logits: Tensor,
    seq_lens: Tensor,
    k: int,
    *,
    next_n: int = 1,
    order: Order = "ascending",
    return_values: bool = False,
    block_tables: Tensor | None = None,
    page_size: int | None = None,
    max_seqlen: int | None = None,
    variant: Variant | None = None,
    validate: bool = False,
    out: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """The exact k best columns of each row. NaN ranks last, and the lower index wins ties.

    Args:
        logits: [rows, width]: float32, bfloat16 or float16.
        seq_lens: [rows / next_n]: row r covers [0, seq_lens[r // next_n] - next_n + r % next_n
            + 1). Or [B, next_n], with each row's own end.
        order: "any" gives the same set a little sooner.
        block_tables, page_size: [B, max_pages]. Turns index t into the slot
            table[t // page_size] * page_size + t % page_size.
        max_seqlen: A hint for the choice of kernel. A longer row is still right.
        variant: Forces a kernel. Each is right for every length.
        validate: Wait for the GPU and raise ValueError on a bad table, which otherwise gives -1.

    Returns:
        int32 [rows, k], padded with -1. With `return_values`, also the logits at those columns,
        padded with -inf.
    """
    rows = logits, k, return_values, order, block_tables, page_size, max_seqlen, variant
    outputs = _DECODE.call(out, (*rows, seq_lens, next_n, validate))
    return (outputs[0], outputs[1]) if return_values else outputs[0]


def top_k_per_row_prefill(
    logits: Tensor,
    row_starts: Tensor,
    row_ends: Tensor,
    k: int,
    *,
    relative: bool = False,
    order: Order = "ascending",
    return_values: bool = False,
    block_tables: Tensor | None = None,
    page_size: int | None = None,
    request_ids: Tensor | None = None,
    max_seqlen: int | None = None,
    variant: Variant | None = None,
    validate: bool = False,
    out: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """As `top_k_per_row_decode`, where row r covers [row_starts[r], row_ends[r]).

    Args:
        relative: Count indices from the row's start, before any mapping to slots.
        request_ids: [rows], each row's row of `block_tables`. Without it, the tables have one
            row for each row of `logits`, or one for all.
    """
    rows = logits, k, return_values, order, block_tables, page_size, max_seqlen, variant
    outputs = _PREFILL.call(out, (*rows, row_starts, row_ends, request_ids, relative, validate))
    return (outputs[0], outputs[1]) if return_values else outputs[0]


_MAP_SLOTS = Op(
    _binding.map_slots,
    "(Tensor indices, Tensor block_tables, int page_size, Tensor? request_ids, int next_n, "
    "bool validate) -> Tensor[]",
    lambda out, values: [empty_like("indices", values[0]) if out is None else out],
)


def map_slots(
    indices: Tensor,
    block_tables: Tensor,
    page_size: int,
    *,
    request_ids: Tensor | None = None,
    next_n: int = 1,
    validate: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Turns index t into the slot table[t // page_size] * page_size + t % page_size.

    Args:
        indices: int32 [rows, k]. Negative ones become -1.
        request_ids: [rows], each row's row of `block_tables`. Without it, that is r // next_n.
    """
    values = indices, block_tables, page_size, request_ids, next_n, validate
    return _MAP_SLOTS.call(out, values)[0]
