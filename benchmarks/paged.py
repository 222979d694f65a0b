"""The paged caches of several layers, and float64 decode on samples of them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.harness import Call


class Layer(NamedTuple):
    k: Tensor
    v: Tensor
    summaries: Tensor


@dataclass
class Caches:
    """Normal random data on shuffled pages. Calls take turns at the layers, which together are far
    larger than the L2 even if a request reads only `keys_read`."""

    device: str
    lengths: list[int]
    keys_read: int = 2**30
    queries: int = 1
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    page_size: int = 16
    dtype: torch.dtype = torch.bfloat16
    token_major: bool = False
    # With scales of 1.
    fp8: bool = False

    def __post_init__(self) -> None:
        self.key_bytes = 2 * self.kv_heads * self.head_size * (1 if self.fp8 else 2)
        self.bytes = self.key_bytes * sum(min(n, self.keys_read) for n in self.lengths)
        counts = [-(-n // self.page_size) for n in self.lengths]
        pages = torch.randperm(sum(counts), device=self.device).int().split(counts)
        self.tables = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True)
        self.seq_lens = self.integers(self.lengths)
        self.offsets = self.integers(list(range(len(counts) + 1))) * self.queries
        self.q = self.normal(len(counts) * self.queries, self.heads, self.head_size)
        layers = 1 if self.device == "cpu" else min(2 + 2**29 // self.bytes, 20)
        self.layers = [self._make_layer(sum(counts)) for _ in range(layers)]

    def integers(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=self.dtype, device=self.device)

    def _make_layer(self, pages: int) -> Layer:
        if self.token_major:
            both = self.normal(2, pages, self.page_size, self.kv_heads, self.head_size)
            k, v = both.transpose(2, 3)
        else:
            k, v = self.normal(2, pages, self.kv_heads, self.page_size, self.head_size)
        stored = torch.float8_e4m3fn if self.fp8 else self.dtype
        return Layer(k.to(stored), v.to(stored), torch.stack(k.aminmax(dim=2), 2))

    def in_turns(self, step: Callable[[Layer], Tensor]) -> Callable[[], Call]:
        """The first call is on the first layer."""

        def prepare() -> Call:
            layers = cycle(self.layers)
            return lambda: step(next(layers))

        return prepare

    def random_lists(self, size: int, count: int) -> Tensor:
        """[B, Hkv, count]: ascending blocks of `size` tokens, for requests of one length."""
        shape = len(self.lengths), self.kv_heads, self.lengths[0] // size
        return torch.rand(shape, device=self.device).topk(count).indices.sort().values.int()

    def tokens(self, cache: Tensor, request: int) -> Tensor:
        """[Hkv, L, D]"""
        rows = cache[self.tables[request]].transpose(0, 1).flatten(1, 2)
        return rows[:, : self.lengths[request]]

    def error(
        self, out: Tensor, pages: Tensor | None = None, slopes: Tensor | None = None
    ) -> float:
        """Relative L2 error on the first and last request, with `pages` as [B, Hkv, K]."""
        requests, expected = [0, len(self.lengths) - 1], []
        for b in requests:
            k, v = (self.tokens(cache, b).double() for cache in self.layers[0][:2])
            q = self.q.unflatten(0, (-1, self.queries))[b].unflatten(1, (self.kv_heads, -1))
            keys = torch.arange(self.lengths[b], device=self.device)
            distance = keys - keys[-self.queries :, None, None, None]
            logits = torch.einsum("nhgd,hjd->nhgj", q.double(), k) * self.head_size**-0.5
            if slopes is not None:
                logits += slopes.view(self.kv_heads, -1, 1) * distance
            hidden = distance > 0
            if pages is not None:
                kept = torch.stack([torch.isin(keys // self.page_size, row) for row in pages[b]])
                hidden = hidden | ~kept[:, None]
            weights = logits.masked_fill(hidden, -torch.inf).softmax(-1)
            expected.append(torch.einsum("nhgj,hjd->nhgd", weights, v).flatten(1, 2))
        found, whole = out.unflatten(0, (-1, self.queries))[requests], torch.stack(expected)
        return float((found - whole).norm() / whole.norm())
