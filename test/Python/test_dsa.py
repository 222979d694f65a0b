"""The indexer, and the whole layer of DeepSeek sparse attention, against float64."""

import random
from itertools import accumulate
from pathlib import Path

import pytest
import torch
from torch.nn.functional import pad

import sparse_attn
from benchmarks.deepseek import E4M3, exact_mla, exact_scores, pack_slots, relative_error

EXAMPLES = Path(__file__).parents[2] / "examples"


def compile_example(name, k=2048, optimize=True):
    source = (EXAMPLES / f"{name}.mlir").read_text()
    return sparse_attn.compile(source.replace("2048", str(k)), optimize=optimize)


class Batch:
    """Each page has its scales right after its keys, and what no request holds is NaN."""

    def __init__(self, device, queries, keys, heads=64, page=64, padding=0, dtype=torch.int32):
        torch.manual_seed(sum(keys))
        self.device, self.page, self.queries, self.keys = device, page, queries, keys
        tokens, width = sum(queries) + padding, max(keys) // page + 2
        self.slots = len(keys) * width * page
        tables = torch.randperm(len(keys) * width).view(-1, width)
        memory = torch.full((tables.numel(), -(-page * 132 // 16) * 16), 255, dtype=torch.uint8)

        def cache_in(memory):
            codes, scales = memory[:, : page * 128], memory[:, page * 128 : page * 132]
            return codes.unflatten(1, (page, 128)), scales.view(torch.float32)

        codes, scales = cache_in(memory)
        for table, length in zip(tables, keys, strict=True):
            places = table[torch.arange(length) // page], torch.arange(length) % page
            codes[places] = torch.randn(length, 128).to(E4M3).view(torch.uint8)
            scales[places] = torch.randn(length)
            table[-(-length // page) :] = -1
        codes, self.k_scale = cache_in(memory.to(device))
        self.k_cache = codes.view(E4M3)
        self.q = torch.randn(tokens, heads, 128).to(E4M3).to(device)
        self.weights = torch.randn(tokens, heads).to(device)
        self.tables, self.seq_lens, self.offsets = (
            torch.as_tensor(x).to(dtype).to(device)
            for x in (tables, keys, list(accumulate(queries, initial=0)))
        )

    @property
    def operands(self):
        return self.q, self.k_cache, self.k_scale, self.weights, self.tables, self.seq_lens

    def places(self):
        """Each token's request, and the number of keys that it sees."""
        owned = [
            (b, max(keys - queries + i + 1, 0))
            for b, (queries, keys) in enumerate(zip(self.queries, self.keys, strict=True))
            for i in range(queries)
        ]
        owned += [(0, 0)] * (len(self.q) - len(owned))
        return torch.tensor(owned, dtype=torch.int64, device=self.device).view(-1, 2).unbind(1)

    def check_scores(self, found):
        hidden = torch.arange(found.size(1), device=self.device) >= self.places()[1][:, None]
        assert torch.equal(found == -torch.inf, hidden)
        for b, keys in enumerate(self.keys):
            own = slice(*self.offsets[b : b + 2].tolist())
            keyed, table = (self.q[own], self.k_cache), (self.tables[b], keys)
            exact = exact_scores(*keyed, self.k_scale, self.weights[own], *table)
            # A score can be small only because its heads cancel.
            size = exact_scores(*keyed, self.k_scale.abs(), self.weights[own].abs(), *table)
            errors = ((found[own, :keys] - exact).abs() / size)[~hidden[own, :keys]]
            if len(errors):
                assert float(errors.mean()) <= 2e-4 and float(errors.max()) <= 5e-3

    def best(self, k):
        """The exact top-k of our own scores: as indices, and as slots."""
        scores = sparse_attn.indexer_scores(*self.operands, self.offsets)
        requests, ends = self.places()
        ranked = scores.sort(descending=True, stable=True).indices[:, :k]
        ranked = pad(ranked, (0, k - ranked.size(1)), value=2**30)
        ranked = ranked.masked_fill(ranked >= ends[:, None], 2**30).sort().values
        absent = ranked == 2**30
        pages = self.tables[requests].long().gather(1, ranked.masked_fill(absent, 0) // self.page)
        slots = pages * self.page + ranked % self.page
        return ranked.masked_fill(absent, -1).int(), slots.masked_fill(absent, -1).int()

    def attention(self, heads, fp8):
        pool = torch.randn(self.slots, 576, device=self.device)
        q = torch.randn(len(self.q), heads, 576, device=self.device).bfloat16()
        return q, pack_slots(pool) if fp8 else pool.bfloat16()


def random_batches(device, count):
    choices = random.Random(0)
    longest = 20000 if device == "cuda" else 1500
    for _ in range(count):
        requests = choices.choice([1, 2, 5, 9])
        yield Batch(
            device,
            choices.choices([0, 1, 1, 2, 3, 4, 7, 13, 40], k=requests),
            choices.choices([0, 1, 5, 64, 191, 193, 700, longest], k=requests),
            heads=choices.choice([32, 64]),
            page=choices.choice([1, 7, 16, 64, 256]),
            padding=choices.choice([0, 3]),
            dtype=choices.choice([torch.int32, torch.int64]),
        )


def test_scores(device):
    for batch in random_batches(device, 40):
        batch.check_scores(sparse_attn.indexer_scores(*batch.operands, batch.offsets))


def test_scores_of_a_long_prompt_and_of_many_requests(device):
    size = 3000 if device == "cuda" else 300
    for queries, keys in ([size], [size]), ([2] * (size // 10), range(size // 10)):
        batch = Batch(device, queries, list(keys))
        batch.check_scores(sparse_attn.indexer_scores(*batch.operands, max_seqlen_k=size))


def test_fused_and_separate_steps_pick_the_exact_set(device):
    choices = random.Random(1)
    for batch in random_batches(device, 30):
        k, operands = choices.choice([1, 64, 192, 690]), (*batch.operands, batch.offsets)
        indices, slots = batch.best(k)
        budget = choices.choice([0, 30_000, 500_000, None])
        options = {"k": k, "max_score_bytes": budget}
        assert torch.equal(sparse_attn.indexer_top_k(*operands, **options), indices)
        options |= {"slot_tables": batch.tables, "page_size": batch.page, "order": "any"}
        found = sparse_attn.indexer_top_k(*operands, **options, validate=True)
        assert torch.equal(found.sort().values, slots.sort().values)

        starts, ends, requests = sparse_attn.causal_ranges(batch.q, batch.seq_lens, batch.offsets)
        scores = sparse_attn.indexer_scores(*operands)
        ranked = sparse_attn.top_k_per_row_prefill(scores, starts, ends, k)
        mapped = sparse_attn.map_slots(ranked, batch.tables, batch.page, request_ids=requests)
        assert torch.equal(mapped, slots)


def test_rows_no_longer_than_k_read_no_key(device):
    batch = Batch(device, [50], [100])
    batch.tables.fill_(-1)
    found = sparse_attn.indexer_top_k(*batch.operands, k=100, validate=True)
    assert found[-1].tolist() == list(range(100))
    with pytest.raises(ValueError, match="of 'block_tables' must be from 0"):
        sparse_attn.indexer_top_k(*batch.operands, k=99, validate=True)


def test_a_cache_over_4_gib(device):
    batch = Batch(device, [2], [300])
    expected, pages = sparse_attn.indexer_scores(*batch.operands), len(batch.k_cache)
    first = 2**32 // (64 * 128)
    k_cache, k_scale = (x.new_empty(first + pages, *x.shape[1:]) for x in batch.operands[1:3])
    k_cache[first:], k_scale[first:] = batch.operands[1:3]
    operands = batch.q, k_cache, k_scale, batch.weights, batch.tables + first, batch.seq_lens
    assert torch.equal(sparse_attn.indexer_scores(*operands), expected)


@pytest.mark.parametrize("heads", [8, 128])
@pytest.mark.parametrize("optimize", [True, False])
def test_the_examples(device, heads, optimize):
    prefill = Batch(device, [9, 0, 1, 7], [2052, 80, 2700, 5], padding=2)
    decode = Batch(device, [2, 2, 2, 2], [2049, 0, 3000, 1])
    for name, batch in ("dsa_prefill", prefill), ("dsa_decode", decode):
        q, pool = batch.attention(heads, fp8=batch is decode)
        offsets = [] if batch is decode else [batch.offsets]
        out = compile_example(name, optimize=optimize)(q, pool, *batch.operands, *offsets)
        assert relative_error(out, exact_mla(q, pool, batch.best(2048)[1], 0.1352)[0]) <= 4e-3


@pytest.mark.parametrize("heads", [16, 64])
def test_one_graph_serves_other_lengths(device, heads):
    """On the CPU, a replay is a plain call."""
    batch, program = Batch(device, [2] * 4, [3000] * 4), compile_example("dsa_decode", k=256)
    q, pool = batch.attention(heads, fp8=True)
    graph = torch.cuda.CUDAGraph() if device == "cuda" else None
    if graph:
        with torch.cuda.graph(graph):
            out = program(q, pool, *batch.operands)
    for batch.keys in [5, 9, 1, 0], [256, 257, 258, 3000], [0] * 4, [2999, 40, 1000, 2]:
        batch.seq_lens.copy_(torch.tensor(batch.keys))
        if graph:
            graph.replay()
        else:
            out = program(q, pool, *batch.operands)
        assert relative_error(out, exact_mla(q, pool, batch.best(256)[1], 0.1352)[0]) <= 4e-3


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    ("name", "place", "value", "message", "spoiled"),
    [
        ("tables", (1, 3), 9999, "request 1: entry 3 of 'block_tables'", [2, 3, 4]),
        ("tables", (0, 0), -1, "request 0: entry 0 of 'block_tables'", [0, 1]),
        ("seq_lens", 1, 9999, "request 1: the number of keys", [2, 3, 4]),
        ("seq_lens", 2, -1, "request 2: the number of keys", [5]),
        ("offsets", 2, 1, "request 1: its offset in 'cu_seqlens_q'", range(6)),
    ],
)
def test_bad_data_reaches_attention(device, optimize, name, place, value, message, spoiled):
    batch = Batch(device, [2, 3, 1], [10, 500, 300])
    program = compile_example("dsa_prefill", k=16, optimize=optimize)
    operands = *batch.attention(8, fp8=False), *batch.operands, batch.offsets
    expected = program(*operands)
    getattr(batch, name)[place] = value
    with pytest.raises(ValueError, match=message):
        program(*operands, validate=True)
    if device == "cuda":
        expected[list(spoiled)] = torch.nan
        torch.testing.assert_close(program(*operands), expected, rtol=0, atol=0, equal_nan=True)
        assert sparse_attn.indexer_scores(*operands[2:])[list(spoiled)].isnan().all()
        mapping = {"slot_tables": batch.tables, "page_size": 64}
        assert (
            sparse_attn.indexer_top_k(*operands[2:], k=16, **mapping)[list(spoiled)] == -1
        ).all()


def test_an_index_past_its_table(device):
    indices, tables = (torch.tensor(x, device=device).int() for x in ([[3, 8, -5]], [[7, 2]]))
    with pytest.raises(ValueError, match=r"from 0 to 8 .* but is 9"):
        sparse_attn.map_slots(indices, tables, 4, validate=True)
    if device == "cuda":
        assert sparse_attn.map_slots(indices, tables, 4).tolist() == [[31, -1, -1]]
