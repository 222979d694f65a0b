"""Causal requests of normal random data, and float64 attention on samples of them."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

import sparse_attn
from sparse_attn import Policy

E4M3 = torch.float8_e4m3fn


def quantize(x: Tensor, shared: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Gives e4m3 codes, and f32 scales that the dimensions in `shared` have in common."""
    scale = torch.maximum(x.amax(shared, keepdim=True), -x.amin(shared, keepdim=True)) / 448
    return (x / scale).clamp_(-448, 448).to(E4M3), scale.float()


@dataclass
class Prompt:
    """The last `queries` of `tokens`; by default all."""

    device: str
    tokens: int
    queries: int = 0
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    page_size: int = 16
    block_size: int = 128
    dtype: torch.dtype = torch.bfloat16
    token_major: bool = False
    fp8: Literal["", "cache", "all"] = ""
    scale_each_key: bool = False
    softcap: float = 0

    def __post_init__(self) -> None:
        self.queries = self.queries or self.tokens
        self.q, self.k, self.v = (
            torch.randn(*shape, self.head_size, dtype=self.dtype, device=self.device)
            for shape in [(self.queries, self.heads), *[(self.tokens, self.kv_heads)] * 2]
        )
        self.offsets = torch.tensor([0, self.queries], dtype=torch.int32, device=self.device)
        self.lengths = self.offsets.new_tensor([self.tokens])
        self.table = torch.randperm(-(-self.tokens // self.page_size), device=self.device)
        self.q_scale = self.k_scale = self.v_scale = torch.ones(1, 1, 1, device=self.device)
        self.options: dict[str, Any] = {"block_size": self.block_size}
        if self.fp8:
            self.k, self.k_scale = quantize(self.k, (2,) if self.scale_each_key else (0, 1, 2))
            self.v, self.v_scale = quantize(self.v, (0, 2))
            scale = self._to_cache(self.k_scale)[..., 0] if self.scale_each_key else None
            self.options["k_scale"] = self.k_scale.flatten() if scale is None else scale
            self.options["v_scale"] = self.v_scale.flatten()
        if self.fp8 == "all":
            self.q, self.q_scale = quantize(self.q, (2,))
            self.options["q_scale"] = self.q_scale[..., 0]
        caches = self._to_cache(self.k), self._to_cache(self.v)
        self.batch = (self.q, *caches, self.table.int()[None], self.lengths, self.offsets)

    def _to_pages(self, x: Tensor, table: Tensor, size: int) -> Tensor:
        token = table.argsort()[:, None] * size + torch.arange(size, device=self.device)
        return x[token.clamp(max=self.tokens - 1)]

    def _to_cache(self, x: Tensor) -> Tensor:
        cache = self._to_pages(x, self.table, self.page_size).transpose(1, 2)
        return cache if self.token_major else cache.contiguous()

    def paged(self, page_size: int) -> tuple[Tensor, Tensor, Tensor]:
        """K and V as [pages, page_size, Hkv, D], on shuffled pages, and their table."""
        table = torch.randperm(-(-self.tokens // page_size), device=self.device)
        k, v = (self._to_pages(x, table, page_size) for x in (self.k, self.v))
        return k, v, table.int()[None]

    def stem_mask(self) -> Tensor:
        return sparse_attn.select(
            Policy.stem(),
            sparse_attn.stem_scores(*self.batch, **self.options, max_seqlen_k=self.tokens),
            seq_lens=self.lengths,
            cu_seqlens_q=self.offsets,
            num_prompt_tokens=self.lengths,
            block_size=self.block_size,
        )

    def flops(self, mask: Tensor | None = None) -> float:
        """Of the part of each kept block that is not in the future."""
        size = self.block_size
        edges = torch.arange(0, self.queries + size, size, device=self.device).double()
        positions = edges.clamp(max=self.queries) + (self.tokens - self.queries)
        past = positions[:, None] - torch.arange(0, self.tokens, size, device=self.device)
        areas = (past.clamp(0, size) ** 2 / 2 + (past - size).clamp(min=0) * size).diff(dim=0)
        heads = self.heads if mask is None else mask[0].sum(0, dtype=torch.int16)
        return float((areas * heads).sum()) * 4 * self.head_size

    def error(self, out: Tensor, mask: Tensor | None = None, slopes: Tensor | None = None) -> float:
        """Relative L2 error on 32 tokens of every head."""
        queries = torch.linspace(self.queries // 8, self.queries - 1, 32, device=self.device).long()
        keys = torch.arange(self.tokens, device=self.device)
        distance = keys - (queries[:, None] + self.tokens - self.queries)

        def exact(x: Tensor, scale: Tensor, head: int) -> Tensor:
            return x[:, head].double() * scale.expand(*x.shape[:2], 1)[:, head]

        expected = []
        for head in range(self.heads):
            kv_head = head // (self.heads // self.kv_heads)
            q = exact(self.q, self.q_scale, head)[queries] * self.head_size**-0.5
            logits = q @ exact(self.k, self.k_scale, kv_head).T
            if self.softcap:
                logits = self.softcap * (logits / self.softcap).tanh()
            hidden = distance > 0
            if slopes is not None:
                logits += slopes[head].double() * distance
            if mask is not None:
                rows = mask[0, head, queries // self.block_size]
                hidden |= rows[:, keys // self.block_size] == 0
            weights = logits.masked_fill(hidden, -torch.inf).softmax(-1)
            expected.append(weights @ exact(self.v, self.v_scale, kv_head))
        stacked = torch.stack(expected, 1)
        return float((out[queries] - stacked).norm() / stacked.norm())


class Ragged:
    """Prompts of the usual form in one batch, each on its Stem mask."""

    def __init__(self, prompts: list[Prompt]) -> None:
        self.prompts, self.masks = prompts, [prompt.stem_mask() for prompt in prompts]
        rows, columns = (max(mask.size(i) for mask in self.masks) for i in (2, 3))
        self.mask = torch.cat(
            [pad(mask, (0, columns - mask.size(3), 0, rows - mask.size(2))) for mask in self.masks]
        )
        q, k, v, lengths = (torch.cat([p.batch[i] for p in prompts]) for i in (0, 1, 2, 4))
        tables, pages = [], 0
        for prompt in prompts:
            tables.append(prompt.table.int() + pages)
            pages += len(prompt.table)
        table = torch.nn.utils.rnn.pad_sequence(tables, batch_first=True)
        self.counts = [prompt.queries for prompt in prompts]
        self.batch = q, k, v, table, lengths, lengths.new_tensor([0, *self.counts]).cumsum(0).int()

    def flops(self) -> float:
        return sum(map(Prompt.flops, self.prompts, self.masks))

    def error(self, out: Tensor) -> float:
        """The worst of the first four requests."""
        return max(map(Prompt.error, self.prompts[:4], out.split(self.counts), self.masks))
