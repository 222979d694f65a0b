import random
import subprocess
from pathlib import Path

import pytest
import torch

import sparse_attn
from benchmarks.compiler import model
from sparse_attn import Policy

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/stem_prefill.mlir"


def test_program_equals_the_direct_call(batch):
    operands = batch | {"num_prompt_tokens": batch["seq_lens"]}
    source = EXAMPLE.read_text().replace("#sparse_attn.stem_schedule<alpha = 1.0>", "1")
    program = sparse_attn.compile(source)
    assert program.argument_names == tuple(operands)
    policy = Policy.top_k(1) | Policy.first(4) | Policy.window(4)
    expected = sparse_attn.paged_prefill(**operands, policy=policy)
    assert torch.equal(program(**operands), expected)
    out = torch.empty_like(expected)
    assert program(*operands.values(), out=out, validate=True) is out
    assert torch.equal(out, expected)


@pytest.mark.parametrize("optimize", [True, False])
def test_vertical_slash_example(batch, device, optimize):
    source = (ROOT / "examples/vertical_slash_prefill.mlir").read_text()
    program = sparse_attn.compile(source.replace("0.9", "0.5"), optimize=optimize)
    scores = sparse_attn.vertical_slash_scores(**{n: x for n, x in batch.items() if n != "v_cache"})
    policy = Policy.top_p(0.5, 1) | Policy.first(1) | Policy.window(2)
    lengths = {name: batch[name] for name in ("seq_lens", "cu_seqlens_q")}
    mask = sparse_attn.select(policy, scores, **lengths)
    assert mask.sum() < scores.isfinite().sum()
    expected = sparse_attn.paged_prefill(**batch, mask=mask)
    assert torch.equal(program(**batch), expected)
    if device == "cuda":
        batch["block_tables"][0, 20] = -1
        out = program(**batch)
        assert out[:200].isnan().all() and torch.equal(out[200:], expected[200:])


def test_a_top_p_in_prefill_ranks_mean_logits(batch):
    batch["q"] *= 8
    lengths = {name: batch[name] for name in ("seq_lens", "cu_seqlens_q")}
    scores = sparse_attn.stem_scores(**batch)
    mask = sparse_attn.select(Policy.top_p(0.6, 64**-0.5 / 16), scores, **lengths)
    expected = sparse_attn.paged_prefill(**batch, mask=mask)
    assert torch.equal(sparse_attn.paged_prefill(**batch, policy=Policy.top_p(0.6)), expected)
    with pytest.raises(ValueError, match="top-p needs a 'scale'"):
        sparse_attn.select(Policy.top_p(0.6), scores, **lengths)
    with pytest.raises(ValueError, match="must then be positive"):
        sparse_attn.paged_prefill(**batch, policy=Policy.top_p(0.6), scale=-1)


def test_several_results(batch):
    program = sparse_attn.compile(str(ROOT / "examples/stem_audit.mlir"))
    mask, dense = program(**batch, num_prompt_tokens=batch["seq_lens"])
    assert (mask.shape, mask.dtype) == ((3, 4, 3, 9), torch.uint8)
    assert torch.equal(dense, sparse_attn.paged_prefill(**batch))


def test_diagnostics_become_exceptions(tmp_path):
    path = tmp_path / "bad policy.mlir"
    path.write_text(EXAMPLE.read_text().replace("keep_first 4", "keep_first -4"))
    with pytest.raises(
        sparse_attn.CompileError, match=r"bad policy.mlir:\d+:\d+: error: .*'count'"
    ):
        sparse_attn.compile(path)
    with pytest.raises(sparse_attn.CompileError, match="expected an entry 'f', but found: stem_"):
        sparse_attn.compile(EXAMPLE, entry="f")


def test_bad_calls(batch):
    program = sparse_attn.compile(EXAMPLE)
    with pytest.raises(TypeError, match=r"takes \(q, .*num_prompt_tokens\), but got"):
        program(**batch)
    operands = batch | {"num_prompt_tokens": batch["seq_lens"]}
    with pytest.raises(TypeError, match="'q' must have element type bf16, but has f16"):
        program(**operands | {"q": batch["q"].half()})
    with pytest.raises(ValueError, match=r"'out' must have shape \[350, 4, 64\]"):
        program(**operands, out=torch.empty_like(batch["q"][1:]))
    with pytest.raises(ValueError, match="'out' must have a stride of 256"):
        program(**operands, out=batch["q"].repeat(1, 2, 1)[:, :4])


def test_llvm_stays_hidden():
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols"]
    symbols = subprocess.check_output([*command, sparse_attn._binding.__file__], text=True)
    assert symbols.split() == ["PyInit__binding"]


TWO_LAYERS = """
!tokens = tensor<?x4x64xbf16>
!cache = tensor<?x?x?x64xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func @f(%q0: !tokens, %q1: !tokens, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens,
             %cu: !lens) -> (!tokens, !tokens) {
  %0 = sparse_attn.paged_prefill qkv(%q0, %k, %v : !tokens, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !tokens
  %1 = sparse_attn.paged_prefill qkv(%q1, %k, %v : !tokens, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !tokens
  return %0, %1 : !tokens, !tokens
}
"""


def test_outputs_that_overlap_any_tensor_are_refused(batch):
    program, (q, *rest) = sparse_attn.compile(TWO_LAYERS), batch.values()
    generator, tokens, refusals = random.Random(0), len(q), 0
    for _ in range(60):
        pool = torch.cat([q] * 8)
        before = pool.clone()
        starts = [
            generator.randrange(1, 7) * tokens + generator.choice([-1, 0, 0, 1]) for _ in range(4)
        ]
        q0, q1, *out = (pool[start : start + tokens] for start in starts)
        if any(abs(starts[i] - starts[j]) < tokens for i in (2, 3) for j in range(i)):
            refusals += 1
            with pytest.raises(ValueError, match=r"'result\d' must not overlap '(arg|result)[01]'"):
                program(q0, q1, *rest, out=out)
            assert torch.equal(pool, before)
        else:
            expected = [sparse_attn.paged_prefill(x, *rest) for x in (q0, q1)]
            assert all(map(torch.equal, program(q0, q1, *rest, out=out), expected))
    assert 0 < refusals < 60


def test_layers_must_not_share_a_cache_that_they_update(device):
    program = sparse_attn.compile(model(2))
    q, new = torch.ones(1, 32, 128).bfloat16(), torch.ones(1, 8, 128).bfloat16()
    lengths = [torch.tensor(x, dtype=torch.int32) for x in ([[0]], [1], [0, 1])]
    caches = [torch.zeros(1, 8, n, 128).bfloat16() for n in [16, 16, 2] * 2]
    operands = [x.to(device) for x in (q, new, *lengths, *caches)]
    with pytest.raises(ValueError, match=r"'arg(5|9)' must not overlap 'arg(5|9)'"):
        program(*operands[:9], operands[5], operands[10])
    assert not any(cache.any() for cache in operands[5:])
    assert torch.equal(program(*operands), operands[0])
