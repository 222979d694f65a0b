"""Paged caches and their tables."""

from torch import Tensor

from sparse_attn import _binding
from sparse_attn._dispatch import Op, Values, require_tensor
from sparse_attn._shapes import empty_like, size_of


def _allocate_tables(out: Tensor | None, values: Values) -> list[Tensor]:
    pages, heads = require_tensor("kv_page_offsets", values[0]), size_of(values[2], 0)
    tables = pages.new_empty(heads, *pages.shape) if out is None else out
    return [tables, pages.new_empty(heads, size_of(pages, 0))]


_GATHER = Op(
    _binding.gather_kv_page_offsets,
    "(Tensor kv_page_offsets, Tensor seq_lens, Tensor indices, Tensor offsets, "
    "int tokens_per_page, int? index_block_size, bool validate) -> Tensor[]",
    _allocate_tables,
)


def gather_kv_page_offsets(
    kv_page_offsets: Tensor,
    seq_lens: Tensor,
    indices: Tensor,
    offsets: Tensor,
    tokens_per_page: int,
    *,
    index_block_size: int | None = None,
    validate: bool = False,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Turns lists for each KV head into short page tables, in TensorRT-LLM's layouts.

    Args:
        kv_page_offsets: [B, 2, max_pages]: K's entries and then V's.
        indices, offsets: [Hkv, total] and [B + 1]: head h of request b lists
            indices[h, offsets[b] : offsets[b + 1]].
        index_block_size: The tokens that an index names; a page by default.

    Returns:
        Tables [Hkv, B, 2, max_pages] of the pages touched, ascending and padded with 0, and the
        tokens that they hold, [Hkv, B].
    """
    operands = kv_page_offsets, seq_lens, indices, offsets
    tables, lengths = _GATHER.call(out, (*operands, tokens_per_page, index_block_size, validate))
    return tables, lengths


_CACHE = (
    "Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor(c!)? page_summaries, Tensor block_tables, "
    "Tensor seq_lens, Tensor(d!)? k_scale, Tensor? v_scale"
)
_APPEND = Op(
    _binding.append_kv_cache,
    f"({_CACHE}, Tensor k, Tensor v, Tensor? cu_seqlens_q, bool validate) -> ()",
    lambda out, values: [],
)
_COMPACT = Op(
    _binding.compact_kv_cache,
    f"({_CACHE}, Tensor sparse_kv_indices, Tensor sparse_kv_offsets, Tensor dst_block_tables, "
    "bool validate) -> Tensor",
    lambda out, values: [empty_like("seq_lens", values[4]) if out is None else out],
)


def append_kv_cache(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    cu_seqlens_q: Tensor | None = None,
    *,
    page_summaries: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    validate: bool = False,
) -> None:
    """Writes each request's last tokens into the caches, in place.

    Args:
        k, v: [tokens, Hkv, D], end to end.
        seq_lens: [B], each request's keys, with the new ones.
        cu_seqlens_q: [B + 1]. Without it, all requests have equally many new tokens.
        page_summaries: [pages, Hkv, 2, D], 16-bit. Each page that is written gets the least and
            the greatest of its keys in each channel.
        k_scale, v_scale: For FP8 caches, as in `paged_prefill`. 16-bit tokens are divided by
            them, and saturate. A `k_scale` for each token is computed, and written.
    """
    cache = k_cache, v_cache, page_summaries, block_tables, seq_lens, k_scale, v_scale
    _APPEND.call(None, (*cache, k, v, cu_seqlens_q, validate))


def compact_kv_cache(
    k_cache: Tensor,
    v_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    sparse_kv_indices: Tensor,
    sparse_kv_offsets: Tensor,
    dst_block_tables: Tensor,
    *,
    page_summaries: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    validate: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Keeps only the listed tokens of each request and KV head, renumbered from 0.

    Args:
        sparse_kv_indices, sparse_kv_offsets: [Hkv, total] and [B + 1]. Each list must be strictly
            ascending.
        dst_block_tables: [B, pages], where the tokens go: `block_tables` itself, or fresh pages
            in place of those that another request uses.
        page_summaries: Refreshed, if given.
        k_scale, v_scale: For FP8 caches. A `k_scale` for each token moves with its keys.

    Returns:
        The new lengths. A request with bad data gets -1, and its cache stays as it was.
    """
    cache = k_cache, v_cache, page_summaries, block_tables, seq_lens, k_scale, v_scale
    lists = sparse_kv_indices, sparse_kv_offsets, dst_block_tables
    return _COMPACT.call(out, (*cache, *lists, validate))[0]
