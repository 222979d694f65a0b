"""DeepSeek sparse attention: MLA, the indexer, and the compiled layer."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import sparse_attn
from benchmarks.deepseek import E4M3, exact_mla, exact_scores, pack_slots, relative_error
from benchmarks.harness import Contender, Race, graph_timer, stated_only, timer_for
from benchmarks.stated import shape_name

EXAMPLES = Path(__file__).parents[1] / "examples"
TOP_K, PAGE, SCALE = 2048, 64, 0.1352


def _normal(device: str, *shape: int) -> Tensor:
    return torch.randn(*shape, dtype=torch.bfloat16, device=device)


def _pool(device: str, slots: int, fp8: bool) -> Tensor:
    # In parts, since packing takes several times the memory.
    parts = (_normal(device, min(slots - i, 2**18), 576) for i in range(0, slots, 2**18))
    return torch.cat([pack_slots(part) if fp8 else part for part in parts])


def _sample(tokens: int) -> list[int]:
    return sorted({0, tokens // 3, tokens - 1})


def _mla(device: str, tokens: int, heads: int, slots: int, fp8: bool) -> Contender:
    q, pool = _normal(device, tokens, heads, 576), _pool(device, slots, fp8)
    indices = torch.randint(slots, (tokens, TOP_K), dtype=torch.int32, device=device)
    out, rows = q.new_empty(tokens, heads, 512), _sample(tokens)

    def call() -> Tensor:
        sparse_attn.sparse_mla(q, pool, indices, 576**-0.5, out=out)
        return out

    def error(found: Tensor) -> float:
        return relative_error(found[rows], exact_mla(q[rows], pool, indices[rows], 576**-0.5)[0])

    name = f"SparseAttn, {'FP8' if fp8 else 'bf16'} pool"
    return Contender(name, lambda: call, error, 4e-3, flops=tokens * heads * TOP_K * 2 * 1088)


class _Requests:
    """Of equal lengths, on shuffled pages."""

    def __init__(self, device: str, requests: int, queries: int, keys: int) -> None:
        self.queries, self.keys, pages = queries, keys, requests * keys // PAGE
        self.tables = torch.randperm(pages, device=device).int().view(requests, -1)
        self.operands = (
            _normal(device, requests * queries, 64, 128).to(E4M3),
            _normal(device, pages, PAGE, 128).to(E4M3),
            torch.rand(pages, PAGE, device=device) + 0.5,
            torch.randn(requests * queries, 64, device=device),
            self.tables,
            torch.full((requests,), keys, dtype=torch.int32, device=device),
        )
        self.rows = _sample(requests * queries)

    def seen_by(self, token: int) -> int:
        return self.keys - self.queries + token % self.queries + 1

    def scores_error(self, found: Tensor) -> float:
        q, k_cache, k_scale, weights, tables, _ = self.operands

        def of(t: int) -> float:
            own = q[t : t + 1], k_cache, k_scale, weights[t : t + 1], tables[t // self.queries]
            seen = self.seen_by(t)
            return relative_error(found[t, :seen], exact_scores(*own, seen)[0])

        return max(map(of, self.rows))


def _indexer(device: str, requests: int, queries: int, keys: int) -> Contender:
    batch = _Requests(device, requests, queries, keys)
    call = partial(sparse_attn.indexer_scores, *batch.operands)
    flops = requests * queries * (keys - (queries - 1) / 2) * 64 * 2 * 128
    moved = requests * keys * (128 + 4 + 4 * queries)
    return Contender("SparseAttn", lambda: call, batch.scores_error, 1e-3, flops, moved)


def _fp8_product(device: str) -> Contender:
    side, one = 8192, torch.ones((), device=device)
    left, right = _normal(device, 2, side, side).to(E4M3)

    def call() -> Tensor:
        return torch._scaled_mm(
            left, right.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True
        )

    def error(found: Tensor) -> float:
        return relative_error(found[:8], left[:8].double() @ right.double().T)

    return Contender("PyTorch, an FP8 product", lambda: call, error, 0.1, 2 * side**3)


def _layer(device: str, requests: int, queries: int, keys: int, is_decode: bool) -> Contender:
    batch = _Requests(device, requests, queries, keys)
    q = _normal(device, requests * queries, 128, 576)
    pool = _pool(device, requests * keys, fp8=is_decode)
    offsets = [] if is_decode else [torch.arange(requests + 1, device=device).int() * queries]
    program = sparse_attn.compile(EXAMPLES / f"dsa_{'decode' if is_decode else 'prefill'}.mlir")
    out = q.new_empty(*q.shape[:2], 512)

    def call() -> Tensor:
        program(q, pool, *batch.operands, *offsets, out=out)
        return out

    def error(found: Tensor) -> float:
        index_q, k_cache, k_scale, weights, tables, seq_lens = batch.operands

        def of(t: int) -> float:
            own, seen = slice(t, t + 1), batch.seen_by(t)
            table = tables[t // queries]
            alone = (
                index_q[own],
                k_cache,
                k_scale,
                weights[own],
                table[None],
                seq_lens[:1] * 0 + seen,
            )
            best = sparse_attn.indexer_scores(*alone)[0].topk(min(TOP_K, seen)).indices
            slots = table[best // PAGE] * PAGE + best % PAGE
            return relative_error(found[own], exact_mla(q[own], pool, slots[None], SCALE)[0])

        return max(map(of, batch.rows))

    return Contender("SparseAttn, compiled", lambda: call, error, 4e-3)


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    small = device == "cpu"
    timer, in_graph = timer_for(device), timer_for(device, graph_timer)
    short, long = (sizes[0], sizes[-1]) if sizes else (2048, 4096) if small else (32768, 131072)
    tokens, requests = (8, 2) if small else (4096, 64)

    for heads in 128, 64, 16, 8:
        for slots in sorted({short, long}):
            ours = [_mla(device, tokens, heads, slots, fp8) for fp8 in (False, True)]
            peer = Contender(f"FlashMLA, {max(heads, 64)} heads", stated_only, ours[0].error)
            yield Race(f"MLA prefill, {heads} heads", shape_name(slots), timer, [*ours, peer])
    for count, heads in (4 * requests, 128), (4 * requests, 16), (2, 128), (2, 16):
        ours = [_mla(device, count, heads, 8 * long, fp8) for fp8 in (True, False)]
        name = f"{count} tokens x {heads} heads"
        yield Race("MLA decode, one call", name, timer, ours)
        yield Race("MLA decode, back to back", name, in_graph, ours)

    for shape in (1, tokens, short), (1, tokens, long), (requests, 1, long), (requests, 2, long):
        ours = [_indexer(device, *shape)]
        if shape[0] == 1 and not small:
            ours.append(_fp8_product(device))
        yield Race("Indexer", " x ".join(map(shape_name, shape)), timer, ours)

    for shape in (1, 2, short), (requests, 2, short), (requests, 2, long):
        layer = _layer(device, *shape, is_decode=True)
        yield Race("The decode layer", " x ".join(map(shape_name, shape)), in_graph, [layer])
    for shape in (1, tokens, short), (1, tokens if small else long, long):
        layer = _layer(device, *shape, is_decode=False)
        yield Race("The prefill layer", " x ".join(map(shape_name, shape)), timer, [layer])
