"""Decode on pages of 16: twenty calls in one CUDA graph, over the caches of several layers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import sparse_attn
from benchmarks.harness import Contender, Race, graph_timer, stated_only, timer_for
from benchmarks.paged import Caches, Layer
from benchmarks.stated import DECODE_PEERS, shape_name
from sparse_attn import Policy

QUEST_DECODE = Path(__file__).parents[1] / "examples/quest_decode.mlir"
QUEST = Policy.top_k(251, "lowest_index") | Policy.first(1) | Policy.window(4)
BUDGET = 4096


def attend(
    caches: Caches, label: str = "", pages: Tensor | None = None, **options: Any
) -> Contender:
    if caches.fp8:
        options["k_scale"] = options["v_scale"] = torch.ones(1, device=caches.device)

    def step(layer: Layer) -> Any:
        batch = caches.q, layer.k, layer.v, caches.tables, caches.seq_lens, caches.offsets
        return sparse_attn.paged_decode(*batch, **options)

    error = partial(caches.error, pages=pages, slopes=options.get("alibi_slopes"))
    name = f"SparseAttn, {label}".rstrip(", ")
    return Contender(name, caches.in_turns(step), error, 4e-3, bytes=caches.bytes)


def _race(title: str, caches: Caches, contenders: list[Contender], shape: str = "") -> Race:
    shape = shape or f"{len(caches.lengths)} x {shape_name(caches.lengths[0])}"
    peers = [Contender(name, stated_only, float) for name in DECODE_PEERS]
    return Race(title, shape, timer_for(caches.device, graph_timer), contenders + peers)


def _selected_race(caches: Caches) -> Race:
    count = min(BUDGET, caches.lengths[0]) // 16
    pages = caches.random_lists(16, count)
    indices = pages.transpose(0, 1).flatten(1).contiguous()
    both = caches.tables[:, None].repeat(1, 2, 1)
    lists = both, caches.seq_lens, indices, caches.offsets * count
    fused = sparse_attn.compile(Path(__file__).with_name("gathered.mlir"))

    def compiled(layer: Layer) -> Any:
        return fused(caches.q, layer.k, layer.v, *lists)

    error = partial(caches.error, pages=pages)
    contenders = [
        attend(caches, pages=pages, blocks=pages, block_size=16),
        Contender("SparseAttn, compiled with a gather", caches.in_turns(compiled), error, 4e-3),
    ]
    shape = f"{len(caches.lengths)} x {shape_name(count * 16)}"
    return _race("Selected pages; the peers are dense on as many keys", caches, contenders, shape)


def _quest_race(caches: Caches) -> Race:
    q, lengths = caches.q, (caches.tables, caches.seq_lens, caches.offsets)
    # The tokens that the first layer has already, so that the steps agree on what to select.
    first = caches.layers[0]
    k, v = (cache[caches.tables[:, -1], :, -1] for cache in first[:2])
    program = sparse_attn.compile(QUEST_DECODE)

    def append(layer: Layer) -> Tensor:
        sparse_attn.append_kv_cache(k, v, *layer[:2], *lengths, page_summaries=layer.summaries)
        return q

    def direct(layer: Layer) -> Any:
        options: dict[str, Any] = {"policy": QUEST, "page_summaries": layer.summaries}
        return sparse_attn.paged_decode(append(layer), *layer[:2], *lengths, **options)

    def compiled(layer: Layer) -> Any:
        return program(q, k, v, *layer, *lengths)

    scores = sparse_attn.quest_scores(q, first.k, first.summaries, *lengths)
    best = scores.topk(min(251, scores.size(2))).indices
    fixed = torch.arange(-4, 1, device=caches.device) % scores.size(2)
    error = partial(caches.error, pages=torch.cat([best, fixed.expand(*best.shape[:2], -1)], 2))
    moved = caches.bytes + first.summaries.nbytes
    contenders = [
        Contender(f"SparseAttn, {name}", caches.in_turns(step), error, 4e-3, bytes=moved)
        for name, step in (("compiled", compiled), ("two calls", direct))
    ]
    dense = attend(caches, "dense")
    dense.bytes = caches.key_bytes * sum(caches.lengths)
    return _race("A step of Quest; the peers are dense", caches, [*contenders, dense])


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    short, long = (sizes[0], sizes[-1]) if sizes else (4096, 2**17)
    for requests, keys in [(1, short), (8, short), (64, short), (1, long), (8, long)]:
        caches = Caches(device, [keys] * requests)
        yield _race("Dense", caches, [attend(caches)])
    caches = Caches(device, [long] + [short // 4] * 63)
    shape = f"{shape_name(long)} + 63 x {shape_name(short // 4)}"
    yield _race("Dense", caches, [attend(caches)], shape)
    for requests in (1, 8):
        caches = Caches(device, [long] * requests, BUDGET)
        yield _selected_race(caches)
        yield _quest_race(caches)


def corner_races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    changes: dict[str, dict[str, Any]] = {
        "usual": {},
        **{f"{n} queries": {"queries": n} for n in (4, 8)},
        "f16": {"dtype": torch.float16},
        "head size 64": {"head_size": 64},
        "head size 256": {"head_size": 256},
        "FP8 cache": {"fp8": True},
        "32 KV heads": {"kv_heads": 32},
        "8 heads and 1 KV head": {"heads": 8, "kv_heads": 1},
        "token-major": {"token_major": True},
        **{f"page {n}": {"page_size": n} for n in (1, 24, 256)},
    }
    options: dict[str, dict[str, Any]] = {
        "ALiBi": {"alibi_slopes": 2 ** -torch.linspace(0.25, 8, 32, device=device)},
        "split_size 512": {"split_size": 512},
        **{name: {"variant": name} for name in ("one_pass", "split", "adaptive")},
    }
    for requests, keys in [(2, sizes[0])] if sizes else [(1, 1000), (3, 6000), (20, 20000)]:
        contenders = [
            attend(Caches(device, [keys] * requests, **change), name)
            for name, change in changes.items()
        ]
        usual = Caches(device, [keys] * requests)
        contenders += [attend(usual, name, **given) for name, given in options.items()]
        shape = f"{requests} x {shape_name(keys)}"
        yield Race("One thing changed", shape, timer_for(device, graph_timer), contenders)
