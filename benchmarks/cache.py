"""The ops on caches, tables and lists, each in one CUDA graph of twenty calls."""

from collections.abc import Iterator

import torch
from torch import Tensor

import sparse_attn
from benchmarks.harness import Contender, Race, graph_timer, timer_for
from benchmarks.paged import Caches, Layer
from benchmarks.stated import shape_name


def _gather(device: str, requests: int, width: int, count: int) -> Contender:
    pages = torch.randint(2**20, (requests, 2, width), dtype=torch.int32, device=device)
    lists = torch.rand(8, requests, width, device=device).topk(count).indices
    seq_lens = torch.full((requests,), 16 * width, dtype=torch.int32, device=device)
    offsets = torch.arange(requests + 1, dtype=torch.int32, device=device) * count
    operands = pages, seq_lens, lists.flatten(1).int(), offsets

    def error(tables: Tensor) -> float:
        ascending = lists.sort().values[:, :, None].expand(-1, -1, 2, -1)
        expected = pages.expand(8, -1, -1, -1).gather(3, ascending)
        return float((tables != torch.nn.functional.pad(expected, (0, width - count))).sum())

    def call() -> Tensor:
        return sparse_attn.gather_kv_page_offsets(*operands, tokens_per_page=16)[0]

    return Contender(f"SparseAttn, {count} of {width} pages", lambda: call, error)


def _compact(caches: Caches, count: int) -> Contender:
    kept = caches.random_lists(1, count)
    lists = kept.transpose(0, 1).flatten(1).contiguous(), caches.offsets * count
    rows = kept[-1, :, :, None].expand(-1, -1, caches.head_size).long()
    expected = caches.tokens(caches.layers[0].v, -1).gather(1, rows)

    def step(layer: Layer) -> Tensor:
        cache = layer.k, layer.v, caches.tables, caches.seq_lens
        return sparse_attn.compact_kv_cache(*cache, *lists, caches.tables)

    def error(lengths: Tensor) -> float:
        found = caches.tokens(caches.layers[0].v, -1)[:, :count]
        return float((found != expected).sum() + (lengths != count).sum())

    name = f"SparseAttn, keeping {shape_name(count)}"
    return Contender(name, caches.in_turns(step), error, bytes=2 * caches.bytes)


def _append(caches: Caches) -> Contender:
    count = caches.queries
    k, v = caches.normal(2, len(caches.lengths) * count, caches.kv_heads, caches.head_size)

    def step(layer: Layer) -> Tensor:
        lengths = caches.tables, caches.seq_lens, caches.offsets
        sparse_attn.append_kv_cache(k, v, *layer[:2], *lengths, page_summaries=layer.summaries)
        return layer.summaries

    def error(summaries: Tensor) -> float:
        keys = caches.layers[0].k
        misplaced = caches.tokens(keys, 0)[:, -count:].transpose(0, 1) != k[:count]
        return float(misplaced.sum() + (summaries != torch.stack(keys.aminmax(dim=2), 2)).sum())

    name = f"SparseAttn, {shape_name(count)} new"
    return Contender(name, caches.in_turns(step), error, bytes=4 * k.nbytes)


def _merge(device: str, tokens: int) -> Contender:
    parts = torch.randn(4, tokens, 32, 128, dtype=torch.bfloat16, device=device)
    sums = torch.randn(4, tokens, 32, device=device)

    def error(out: Tensor) -> float:
        expected = (sums.double().softmax(0)[..., None] * parts).sum(0)
        return float((out - expected).norm() / expected.norm())

    def call() -> Tensor:
        return sparse_attn.merge_states(parts, sums)[0]

    return Contender("SparseAttn, 4 parts", lambda: call, error, 4e-3, bytes=1.25 * parts.nbytes)


def _vertical_slash(device: str, requests: int, width: int) -> Contender:
    ids = torch.randint(2**20, (requests, width), dtype=torch.int32, device=device)
    counts = torch.full((requests,), width, dtype=torch.int32, device=device)

    def error(chosen: Tensor) -> float:
        return float((chosen[:, :3] != ids[:, [0, -2, -1]]).sum() + (chosen[:, 3:] != -1).sum())

    return Contender(
        "SparseAttn", lambda: lambda: sparse_attn.vertical_slash(ids, counts)[0], error
    )


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    timer = timer_for(device, graph_timer)
    long = sizes[-1] if sizes else 2**17
    gathers = [_gather(device, 64, width, 256) for width in (256, 512, 8192)]
    yield Race("gather_kv_page_offsets", "64 x 8 heads", timer, gathers)
    for requests, keys, count in [
        (1, long, long // 32),
        (1, long, long // 2),
        (8, long // 4, long // 16),
    ]:
        compact = _compact(Caches(device, [keys] * requests, count), count)
        yield Race(
            "compact_kv_cache, in place", f"{requests} x {shape_name(keys)}", timer, [compact]
        )
    for requests, keys, count in [
        (1, long // 4, 1),
        (64, long // 16, 1),
        (1, long // 4, long // 4),
    ]:
        append = _append(Caches(device, [keys] * requests, queries=count))
        yield Race(
            "append_kv_cache, with summaries", f"{requests} x {shape_name(keys)}", timer, [append]
        )
    for tokens in (8, long // 16):
        yield Race("merge_states", shape_name(tokens), timer, [_merge(device, tokens)])
    yield Race("vertical_slash", "64 x 1K", timer, [_vertical_slash(device, 64, 1024)])
