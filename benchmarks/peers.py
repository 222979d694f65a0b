"""Each peer's attention as a call that gives [tokens, H, D]. An absent one raises ImportError."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.harness import Call
from benchmarks.workload import Prompt


def _head_major(prompt: Prompt) -> list[Tensor]:
    return [x.transpose(0, 1).contiguous()[None] for x in (prompt.q, prompt.k, prompt.v)]


def pytorch(prompt: Prompt, flash: bool = False) -> Call:
    """On a GPU, this is cuDNN, or with `flash` FlashAttention 2."""
    q, k, v = _head_major(prompt)
    backend = SDPBackend.CUDNN_ATTENTION if q.is_cuda and not flash else SDPBackend.FLASH_ATTENTION

    def call() -> Tensor:
        with sdpa_kernel(backend):
            out = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return out[0].transpose(0, 1)

    return call


def flex(prompt: Prompt, mask: Tensor) -> Call:
    """With whole blocks passed as such, and the tile options that are fastest on Hopper."""

    def as_lists(blocks: Tensor) -> tuple[Tensor, Tensor]:
        return blocks.sum(-1).int(), blocks.argsort(dim=-1, descending=True, stable=True).int()

    def causal(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return query >= key

    lists = *as_lists(mask.tril().triu()), *as_lists(mask.tril(-1))
    blocks = BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=prompt.block_size, mask_mod=causal)
    q, k, v = _head_major(prompt)
    compiled: Any = torch.compile(flex_attention, dynamic=False)
    tiles = {"BLOCK_M": 128, "BLOCK_N": 128, "num_warps": 8, "num_stages": 3}
    options = {"block_mask": blocks, "enable_gqa": True, "kernel_options": tiles}
    return lambda: compiled(q, k, v, **options)[0].transpose(0, 1)


def flash_attention_3(prompt: Prompt) -> Call:
    from flash_attn_interface import flash_attn_func

    return lambda: flash_attn_func(prompt.q[None], prompt.k[None], prompt.v[None], causal=True)[0]


def flash_attention_3_paged(prompt: Prompt) -> Call:
    from flash_attn_interface import flash_attn_with_kvcache

    k, v, table = prompt.paged(16)
    options = {"page_table": table, "cache_seqlens": prompt.lengths, "causal": True}
    return lambda: flash_attn_with_kvcache(prompt.q[None], k, v, **options)[0]


def flashinfer_paged(prompt: Prompt) -> Call:
    from flashinfer import BatchPrefillWithPagedKVCacheWrapper

    k, v, table = prompt.paged(16)
    workspace = torch.empty(2**28, dtype=torch.uint8, device=prompt.device)
    wrapper = BatchPrefillWithPagedKVCacheWrapper(workspace, "NHD")
    pages = prompt.offsets // 16, table[0], torch.full_like(prompt.lengths, 16)
    sizes = prompt.heads, prompt.kv_heads, prompt.head_size, 16
    wrapper.plan(prompt.offsets, *pages, *sizes, causal=True, q_data_type=prompt.dtype)
    return lambda: wrapper.run(prompt.q, (k, v))


def hpc_ops(prompt: Prompt, mask: Tensor) -> Call:
    """On the same data rounded to FP8, which is all that it takes."""
    from hpc import attention_with_kvcache_blocksparse_prefill_fp8 as attend

    k, v, table = prompt.paged(64)
    qkv = [x.to(torch.float8_e4m3fn) for x in (prompt.q, k, v)]
    one = torch.ones(1, device=prompt.device)
    scales = one.repeat(1, prompt.heads, prompt.tokens), one, one
    batch = prompt.offsets, table, prompt.lengths, prompt.tokens
    return lambda: attend(*qkv, *scales, *batch, block_mask=mask)
