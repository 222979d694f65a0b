"""sparse_mla against float64."""

import random

import pytest
import torch

import sparse_attn
from benchmarks.deepseek import exact_mla, pack_slots, relative_error

SCALE = 576**-0.5
both_pools = pytest.mark.parametrize("fp8", [False, True])
both_kernels = pytest.mark.parametrize("heads", [16, 64])


def make(device, fp8, tokens, heads, top_k, slots=500, spread=None):
    """Slot 0 is never listed, and holds NaN."""
    torch.manual_seed(tokens + heads + top_k)
    pool = torch.randn(slots, 576) * (1 if spread is None else spread)
    pool = pack_slots(pool) if fp8 else pool.bfloat16()
    pool.view(torch.uint8)[0] = 255
    indices = torch.randint(1, slots, (tokens, top_k), dtype=torch.int32)
    return [x.to(device) for x in (torch.randn(tokens, heads, 576).bfloat16(), pool, indices)]


def check(q, pool, indices, scale=SCALE, lse_tolerance=1e-3):
    out, lse = sparse_attn.sparse_mla(q, pool, indices, scale, return_lse=True, validate=True)
    expected, expected_lse = exact_mla(q, pool, indices, scale)
    assert relative_error(out, expected) <= 4e-3
    torch.testing.assert_close(lse.double(), expected_lse, rtol=0, atol=lse_tolerance)
    assert not out[expected_lse.isinf()].any()
    assert torch.equal(out, sparse_attn.sparse_mla(q, pool, indices, scale))


@both_pools
def test_random_calls(device, fp8):
    choices = random.Random(0)
    for _ in range(24 if device == "cpu" else 80):
        heads = choices.choice([1, 8, 16, 17, 32, 64, 100, 128])
        tokens, top_k = choices.choice(
            [(1, 2048), (3, 700), (9, 129), (5, 64), (150, 33), (2, 1), (2, 0), (0, 5)]
            + [(600, 300), (40, 1000)] * (device == "cuda")
        )
        q, pool, indices = make(device, fp8, tokens, heads, top_k)
        ends = torch.randint(2 * top_k + 1, (tokens, 1))
        holes = torch.rand(tokens, top_k) < choices.choice([0, 0.1, 0.99])
        indices[(holes | (torch.arange(top_k) >= ends)).to(device)] = choices.choice([-1, -(2**31)])
        indices[1:2], q[1:2] = -1, torch.nan
        check(q, pool, indices, SCALE * choices.choice([1, 1, -1, 0]))


@both_pools
@both_kernels
def test_logits_that_are_peaked_and_rise(device, fp8, heads):
    spread = torch.linspace(0.1, 1, 500)[:, None]
    q, pool, indices = make(device, fp8, 300 if device == "cuda" else 8, heads, 400, spread=spread)
    check(q, pool, indices.sort().values, 8 * SCALE, lse_tolerance=2e-2)


@both_pools
@both_kernels
@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_values_beyond_the_range_of_f16(device, fp8, heads, size):
    q, pool, indices = make(device, fp8, 4, heads, 200, spread=size)
    check((q.float() / size).bfloat16(), pool, indices)


@both_kernels
def test_scales_that_differ_are_zero_or_are_negative(device, heads):
    q, pool, indices = make(device, True, 4, heads, 200)
    scales = pool[:, 512:528].view(torch.float32)
    scales *= torch.tensor([1, 0, -1, 1e-4, 1e-20])[torch.randint(5, (500, 4))].to(device)
    scales[::7] = 0
    check(q, pool, indices)


@both_pools
@both_kernels
def test_strides_change_no_bit(device, fp8, heads):
    def loose(tensor):
        wider = tensor.new_zeros(*tensor.shape[:-1], tensor.size(-1) + 48)
        return wider[..., 16:-32].copy_(tensor)

    operands = make(device, fp8, 5, heads, 150)
    expected = sparse_attn.sparse_mla(*operands, SCALE)
    out = loose(expected * 0)
    sparse_attn.sparse_mla(*map(loose, operands), SCALE, out=out)
    assert torch.equal(out, expected)


@both_pools
@both_kernels
def test_a_pool_over_4_gib(device, fp8, heads):
    q, small, indices = make(device, fp8, 3, heads, 100)
    # Only the pages that are touched take memory on the CPU.
    pool = small.new_empty(2**32 // small[0].nbytes + 1000, small.size(1))
    pool[-500:] = small
    found = sparse_attn.sparse_mla(q, pool, indices + len(pool) - 500, SCALE)
    assert relative_error(found, exact_mla(q, small, indices, SCALE)[0]) <= 4e-3


@both_pools
@both_kernels
@pytest.mark.parametrize("tokens", [3, 600])
def test_an_index_past_the_pool_spoils_only_its_token(device, fp8, heads, tokens):
    q, pool, indices = make(device, fp8, tokens, heads, 200)
    indices[1, 150] = 500
    with pytest.raises(ValueError, match=r"token 1: .* below 500 .* but one is 500"):
        sparse_attn.sparse_mla(q, pool, indices, SCALE, validate=True)
    if device == "cuda":
        out, lse = sparse_attn.sparse_mla(q, pool, indices, SCALE, return_lse=True)
        assert out[1].isnan().all() and lse[1].isnan().all()
        indices[1, 150] = 1
        good = sparse_attn.sparse_mla(q, pool, indices, SCALE)
        assert torch.equal(out[::2], good[::2])


@both_pools
@both_kernels
def test_a_listed_nan_is_not_taken_for_a_number(device, fp8, heads):
    q, pool, indices = make(device, fp8, 3, heads, 100)
    indices[0, 70], q[1, 2, 5] = 0, torch.nan
    spoiled = sparse_attn.sparse_mla(q, pool, indices, SCALE).isnan().all(2)
    assert spoiled.sum(1).tolist() == [heads, 1, 0]


def test_refusals():
    q, pool, indices = make("cpu", False, 2, 8, 4)
    with pytest.raises(TypeError, match="'q' must have element type bf16, but has f16"):
        sparse_attn.sparse_mla(q.half(), pool, indices, SCALE)
    with pytest.raises(ValueError, match=r"'pool' must have size 656 \(the bytes of an FP8 slot"):
        sparse_attn.sparse_mla(q, pool.view(torch.uint8), indices, SCALE)
    with pytest.raises(ValueError, match="'scale' must be finite"):
        sparse_attn.sparse_mla(q, pool, indices, torch.inf)
