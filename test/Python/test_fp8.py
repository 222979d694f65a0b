"""FP8 and the options of attention, against PyTorch's own types and arithmetic."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import sparse_attn
from benchmarks.deepseek import relative_error
from sparse_attn import Policy

EXAMPLES = Path(__file__).parents[2] / "examples"
E4M3 = torch.float8_e4m3fn


@pytest.fixture
def quantized(batch):
    """The batch in FP8, with scales that are powers of two, and the same values in bf16."""
    device = batch["q"].device
    scales = {
        "q_scale": 2.0 ** -(torch.arange(350 * 4, device=device).view(350, 4) % 3),
        "k_scale": torch.tensor([0.5, 2], device=device),
        "v_scale": torch.tensor([0.25], device=device),
    }
    shaped = scales["q_scale"][..., None], scales["k_scale"][:, None, None], scales["v_scale"]
    coded, exact = batch | scales, dict(batch)
    for name, scale in zip(("q", "k_cache", "v_cache"), shaped, strict=True):
        coded[name] = (batch[name] / scale).to(E4M3)
        exact[name] = (coded[name].float() * scale).bfloat16()
    return coded, exact


def test_every_way_to_call_fp8_prefill_agrees(quantized):
    coded, exact = quantized
    stem = {"policy": Policy.stem(), "num_prompt_tokens": coded["seq_lens"]}
    out = sparse_attn.paged_prefill(**coded, **stem)
    assert out.dtype == torch.bfloat16
    assert relative_error(out, sparse_attn.paged_prefill(**exact, **stem)) < 3.3e-2
    assert torch.equal(sparse_attn.stem_scores(**coded), sparse_attn.stem_scores(**exact))

    traced = torch.compile(sparse_attn.paged_prefill, fullgraph=True, backend="aot_eager")
    assert torch.equal(traced(**coded, **stem), out)
    for optimize in True, False:
        program = sparse_attn.compile(EXAMPLES / "stem_prefill_fp8.mlir", optimize=optimize)
        assert torch.equal(program(**coded, num_prompt_tokens=coded["seq_lens"]), out)


def test_out_dtype(quantized):
    coded, exact = quantized
    assert sparse_attn.paged_prefill(**coded, out_dtype=torch.float16).dtype == torch.float16
    with pytest.raises(TypeError, match="'out' must have element type bf16, like 'q'"):
        sparse_attn.paged_prefill(**exact, out_dtype=torch.float16)
    with pytest.raises(TypeError, match="like 'out_dtype'"):
        sparse_attn.paged_prefill(**coded, out_dtype=torch.float16, out=exact["q"].clone())


@pytest.mark.parametrize("traced", [False, True])
def test_append_then_decode_with_a_scale_for_each_key(device, traced):
    random = torch.Generator().manual_seed(0)
    q, k, v = (torch.randn(n, 2, 128, generator=random).bfloat16().to(device) for n in (1, 40, 40))
    caches = [torch.zeros(3, 2, 16, 128, device=device).to(E4M3) for _ in range(2)]
    scales = {"k_scale": q.new_zeros(3, 2, 16).float(), "v_scale": q.new_tensor(2**-8).float()}
    summaries = q.new_zeros(3, 2, 2, 128)
    table, lens = torch.arange(3, device=device)[None], torch.tensor([40], device=device)

    def step(k_cache, v_cache, scales):
        cache = k_cache, v_cache, table, lens
        options = scales | {"page_summaries": summaries}
        sparse_attn.append_kv_cache(k, v, *cache, **options)
        return sparse_attn.paged_decode(q, *cache, **options, policy=Policy.top_k(3))

    if traced:
        step = torch.compile(step, fullgraph=True, backend="aot_eager")
    out = step(*caches, scales)
    keys, values, own = (
        x.float().transpose(1, 2).flatten(0, 1)[:40] for x in (*caches, scales["k_scale"])
    )
    assert torch.equal(own, (k.abs().amax(-1).double() / 448).float())
    assert torch.equal(keys, (k / own[..., None]).to(E4M3).float())
    assert torch.equal(values, (v.float() * 256).clamp(-448, 448).to(E4M3).float())
    weights = (torch.einsum("hd,jhd->hj", q[0].float(), keys) * own.T * 128**-0.5).softmax(-1)
    assert relative_error(out[0], torch.einsum("hj,jhd->hd", weights, values) / 256) < 4e-3


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("attend", [sparse_attn.paged_prefill, sparse_attn.paged_decode])
def test_shards_merge_into_the_whole(batch, attend, causal):
    q, k, v, table = batch["q"][:5], batch["k_cache"], batch["v_cache"], batch["block_tables"][:1]
    slopes, sinks = (q.new_tensor(x).float() for x in ([0.1, 0.02, 0.01, 0], [0, 5, -3, 8]))
    options = {"alibi_slopes": slopes, "softcap": 3.0, "causal": causal, "return_lse": True}

    def shard(first, keys):
        lengths = table.new_tensor([keys]), table.new_tensor([0, 5])
        places = {"q_positions": table.new_tensor([318]), "k_positions": table.new_tensor([first])}
        return attend(q, k, v, table[:, first // 16 :], *lengths, **places, **options)

    parts = zip(shard(0, 320), shard(320, 160), shard(480, 20), strict=True)
    out, lse = sparse_attn.merge_states(*parts, sinks=sinks)

    keys, values = (
        x[table[0]].transpose(0, 1).flatten(1, 2)[:, :500].double().repeat_interleave(2, 0)
        for x in (k, v)
    )
    lead = torch.arange(500, device=q.device) - torch.arange(318, 323, device=q.device)[:, None]
    logits = 3 * (q.double().transpose(0, 1) @ keys.mT / 24).tanh()
    logits = (logits - slopes[:, None, None] * lead.abs()).masked_fill(
        causal & (lead > 0), -torch.inf
    )
    logits = torch.cat([logits, sinks.double()[:, None, None].expand(-1, 5, 1)], -1)
    assert relative_error(out, (logits.softmax(-1)[..., :-1] @ values).transpose(0, 1)) < 4e-3
    assert relative_error(lse, logits.logsumexp(-1).T) < 1e-5


def test_error_on_peaked_attention_is_near_that_of_rounding(batch, tmp_path):
    one = {"block_tables": batch["block_tables"][:1], "seq_lens": torch.tensor([350]).int()}
    one |= {"cu_seqlens_q": torch.tensor([0, 350]).int(), "q": batch["q"] * 4}
    save_file(batch | one, tmp_path / "qkv")
    command = [sys.executable, EXAMPLES / "fp8_error.py", tmp_path / "qkv"]
    assert float(re.search(r"ratio (\S+)", subprocess.check_output(command, text=True))[1]) <= 1.3
