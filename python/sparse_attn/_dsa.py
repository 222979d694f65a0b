"""DeepSeek sparse attention: the indexer, and MLA on the slots that it picks."""

import torch
from torch import Tensor

from sparse_attn import _binding
from sparse_attn._dispatch import Op, Values, require_tensor
from sparse_attn._shapes import blocks_in, size_of
from sparse_attn._top_k import Order

_LATENT_CHANNELS = 512
_INDEXER = (
    "Tensor q, Tensor k_cache, Tensor k_scale, Tensor weights, Tensor block_tables, "
    "Tensor seq_lens, Tensor? cu_seqlens_q, SymInt? max_seqlen_k"
)


def _for_each_token(values: Values, dtype: torch.dtype, *sizes: int) -> Tensor:
    q = require_tensor("q", values[0])
    return q.new_empty(size_of(q, 0), *sizes, dtype=dtype)


def _allocate_scores(out: Tensor | None, values: Values) -> list[Tensor]:
    keys = size_of(values[4], 1) * size_of(values[1], 1) if values[7] is None else values[7]
    return [_for_each_token(values, torch.float32, blocks_in(keys, 1)) if out is None else out]


def _allocate_indices(out: Tensor | None, values: Values) -> list[Tensor]:
    return [_for_each_token(values, torch.int32, blocks_in(values[8], 1)) if out is None else out]


def _allocate_attention(out: Tensor | None, values: Values) -> list[Tensor]:
    heads = size_of(values[0], 1)
    if out is None:
        out = _for_each_token(values, torch.bfloat16, heads, _LATENT_CHANNELS)
    return [out, _for_each_token(values, torch.float32, heads)] if values[4] else [out]


_SCORES = Op(_binding.indexer_scores, f"({_INDEXER}, bool validate) -> Tensor[]", _allocate_scores)
_TOP_K = Op(
    _binding.indexer_top_k,
    f"({_INDEXER}, SymInt k, str order, Tensor? slot_tables, int? page_size, "
    "int? max_score_bytes, bool validate) -> Tensor[]",
    _allocate_indices,
)
_RANGES = Op(
    _binding.causal_ranges,
    "(Tensor q, Tensor seq_lens, Tensor? cu_seqlens_q, bool validate) -> Tensor[]",
    lambda _, values: [_for_each_token(values, torch.int32) for _ in range(3)],
)
_MLA = Op(
    _binding.sparse_mla,
    "(Tensor q, Tensor pool, Tensor indices, float scale, bool return_lse, bool validate) "
    "-> Tensor[]",
    _allocate_attention,
)


def indexer_scores(
    q: Tensor,
    k_cache: Tensor,
    k_scale: Tensor,
    weights: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    cu_seqlens_q: Tensor | None = None,
    *,
    max_seqlen_k: int | None = None,
    validate: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over heads of weights[t, h] * max(q[t, h] . k[j], 0) * k_scale[j].

    Args:
        q: e4m3 [tokens, 32 or 64, 128].
        k_cache, k_scale: e4m3 [pages, page_size, 128], and float32 [pages, page_size].
        weights: float32 [tokens, H].
        cu_seqlens_q: Without it, all requests have equally many tokens.

    Returns:
        float32 [tokens, columns], with -inf past each token's position. The columns are
        `max_seqlen_k`, or what the tables have room for.
    """
    indexer = q, k_cache, k_scale, weights, block_tables, seq_lens, cu_seqlens_q, max_seqlen_k
    return _SCORES.call(out, (*indexer, validate))[0]


def indexer_top_k(
    q: Tensor,
    k_cache: Tensor,
    k_scale: Tensor,
    weights: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    cu_seqlens_q: Tensor | None = None,
    *,
    k: int,
    order: Order = "ascending",
    slot_tables: Tensor | None = None,
    page_size: int | None = None,
    max_seqlen_k: int | None = None,
    max_score_bytes: int | None = None,
    validate: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The exact top-k of `indexer_scores` over the keys that each token sees.

    Args:
        slot_tables, page_size: [B, max_pages]. Turns indices into slots, as `map_slots` does.
        max_score_bytes: The most scores at a time; 512 MiB by default.

    Returns:
        int32 [tokens, k], padded with -1.
    """
    indexer = q, k_cache, k_scale, weights, block_tables, seq_lens, cu_seqlens_q, max_seqlen_k
    ranking = k, order, slot_tables, page_size, max_score_bytes
    return _TOP_K.call(out, (*indexer, *ranking, validate))[0]


def causal_ranges(
    q: Tensor, seq_lens: Tensor, cu_seqlens_q: Tensor | None = None, *, validate: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The `row_starts`, `row_ends` and `request_ids` of the keys that each token of `q` sees."""
    starts, ends, requests = _RANGES.call(None, (q, seq_lens, cu_seqlens_q, validate))
    return starts, ends, requests


def sparse_mla(
    q: Tensor,
    pool: Tensor,
    indices: Tensor,
    scale: float,
    *,
    return_lse: bool = False,
    validate: bool = False,
    out: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention of each token to the slots that it lists.

    Args:
        q: bfloat16 [tokens, H, 576].
        pool: bfloat16 [slots, 576], or bytes [slots, 656]: 512 of e4m3, a float32 scale for each
            128 of those, and 64 bfloat16 values. The first 512 channels are also the value.
        indices: int32 [tokens, topk]. Negative ones are padding.
        validate: Wait for the GPU and raise ValueError on an index past the pool, which otherwise
            makes its token NaN.

    Returns:
        bfloat16 [tokens, H, 512]. With `return_lse`, also float32 [tokens, H].
    """
    outputs = _MLA.call(out, (q, pool, indices, scale, return_lse, validate))
    return (outputs[0], outputs[1]) if return_lse else outputs[0]
