"""One causal request of normal random data, and float64 attention on samples of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

import sparse_attn
from sparse_attn import Policy

BLOCK = 128


@dataclass
class Prompt:
    device: str
    tokens: int
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    page_size: int = 16
    dtype: torch.dtype = torch.bfloat16

    def __post_init__(self) -> None:
        self.q, self.k, self.v = (
            torch.randn(self.tokens, heads, self.head_size, dtype=self.dtype, device=self.device)
            for heads in (self.heads, self.kv_heads, self.kv_heads)
        )
        self.offsets = torch.tensor([0, self.tokens], dtype=torch.int32, device=self.device)
        self.lengths = self.offsets[1:].clone()
        k_cache, v_cache, table = self.paged(self.page_size)
        caches = (cache.transpose(1, 2).contiguous() for cache in (k_cache, v_cache))
        self.batch = (self.q, next(caches), next(caches), table, self.lengths, self.offsets)

    def paged(self, page_size: int) -> tuple[Tensor, Tensor, Tensor]:
        """K and V as [pages, page_size, Hkv, D], on shuffled pages, and their table."""
        pages = -(-self.tokens // page_size)
        table = torch.randperm(pages, device=self.device)
        token = table.argsort()[:, None] * page_size + torch.arange(page_size, device=self.device)
        token = token.clamp(max=self.tokens - 1)
        return self.k[token], self.v[token], table.int()[None]

    def stem_mask(self) -> Tensor:
        return sparse_attn.select(
            Policy.stem(),
            sparse_attn.stem_scores(*self.batch),
            seq_lens=self.lengths,
            cu_seqlens_q=self.offsets,
            num_prompt_tokens=self.lengths,
        ).tril()

    def flops(self, mask: Tensor | None = None) -> float:
        """Of the blocks kept, with those on the diagonal as half."""
        rows = self.tokens // BLOCK
        blocks = self.heads * rows * (rows + 1) / 2 if mask is None else int(mask.sum())
        return (blocks - self.heads * rows / 2) * 4 * BLOCK**2 * self.head_size

    def error(self, out: Tensor, mask: Tensor | None = None, slopes: Tensor | None = None) -> float:
        """Relative L2 error on 32 tokens of every head."""
        queries = torch.linspace(self.tokens // 8, self.tokens - 1, 32, device=self.device).long()
        keys = torch.arange(self.tokens, device=self.device)
        distance = keys - queries[:, None]
        expected = []
        for head in range(self.heads):
            kv_head = head // (self.heads // self.kv_heads)
            logits = self.q[queries, head].double() @ self.k[:, kv_head].double().T
            logits *= self.head_size**-0.5
            hidden = distance > 0
            if slopes is not None:
                logits += slopes[head].double() * distance
            if mask is not None:
                hidden |= mask[0, head, queries // BLOCK][:, keys // BLOCK] == 0
            weights = logits.masked_fill(hidden, -torch.inf).softmax(-1)
            expected.append(weights @ self.v[:, kv_head].double())
        stacked = torch.stack(expected, 1)
        return float((out[queries] - stacked).norm() / stacked.norm())
