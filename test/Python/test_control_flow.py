"""Programs with loops, branches, calls and integers, against the same ops called one by one."""

import re

import pytest
import torch

import sparse_attn
from sparse_attn import Policy

PRELUDE = """
!q = tensor<?x?x?xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>
func.func private @dense(%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens,
                         %cu: !lens) -> !q {
  %out = sparse_attn.paged_prefill qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !q
  return %out : !q
}
func.func private @sparse(%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens,
                          %cu: !lens) -> !q {
  %policy = sparse_attn.keep_top_k 2
  %scores = sparse_attn.stem_scores qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !cache
  %mask = sparse_attn.select %policy scores(%scores : !cache) seq_lens(%lens : !lens)
      cu_seqlens_q(%cu : !lens) -> tensor<?x?x?x?xui8>
  %out = sparse_attn.paged_prefill qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) mask(%mask : tensor<?x?x?x?xui8>) -> !q
  return %out : !q
}
"""
CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(5))
REST = "%k, %v, %tables, %lens, %cu) : (!q, !cache, !cache, !tables, !lens, !lens) -> !q"


def compile_body(extra, body, optimize=True):
    """In `body`, `f(%x)` stands for a call of one of the two layers on the batch."""
    for name in ("dense", "sparse"):
        body = re.sub(rf"{name}\((%\w+)\)", rf"func.call @{name}(\1, {REST}", body)
    arguments = "%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens, %cu: !lens"
    source = f"{PRELUDE} func.func @f({arguments}, {extra}) -> !q {{ {CONSTANTS} {body} }}"
    return sparse_attn.compile(source, optimize=optimize)


def run_layers(batch, kinds):
    x = batch["q"]
    for kind in kinds:
        policy = Policy.top_k(2) if kind == "s" else None
        x = sparse_attn.paged_prefill(**batch | {"q": x}, policy=policy)
    return x


LOOP = """
    %last = scf.for %i = %c1 to %end step %c2 iter_args(%x = %q) -> !q {
      %y = sparse(%x)
      scf.yield %y : !q
    }
"""


@pytest.mark.parametrize("optimize", [False, True])
def test_loop_carries_an_output(batch, optimize):
    returned = compile_body("%end: index", LOOP + "return %last : !q", optimize)
    used = compile_body("%end: index", LOOP + "%z = dense(%last) return %z : !q", optimize)
    before = batch["q"].clone()
    for end in (2, 3, 4, 7):
        assert torch.equal(returned(*batch.values(), end), run_layers(batch, "s" * (end // 2)))
        assert torch.equal(used(*batch.values(), end), run_layers(batch, "s" * (end // 2) + "d"))
    assert torch.equal(used(*batch.values(), 0), run_layers(batch, "d"))
    assert torch.equal(batch["q"], before)
    with pytest.raises(ValueError, match="a loop whose value is returned must run at least once"):
        returned(*batch.values(), 1)


def test_branches_in_nested_loops(batch):
    body = """
        %last = scf.for %i = %c0 to %count step %c1 iter_args(%outer = %q) -> !q {
          %inner = scf.for %j = %c0 to %c3 step %c1 iter_args(%x = %outer) -> !q {
            %is_dense = arith.cmpi eq, %i, %j : index
            %y = scf.if %is_dense -> !q {
              %a = dense(%x)
              scf.yield %a : !q
            } else {
              %b = sparse(%x)
              scf.yield %b : !q
            }
            scf.yield %y : !q
          }
          scf.yield %inner : !q
        }
        return %last : !q"""
    program = compile_body("%count: index", body)
    assert torch.equal(program(*batch.values(), 2), run_layers(batch, "dsssds"))


def test_branch_may_hand_on_its_input(batch):
    body = """
        %x = dense(%q)
        %y = scf.if %flag -> !q {
          %a = sparse(%x)
          scf.yield %a : !q
        } else {
          scf.yield %x : !q
        }
        %z = sparse(%y)
        return %z : !q"""
    program = compile_body("%flag: i1", body)
    compiled = torch.compile(program, fullgraph=True, backend="aot_eager")
    for flag, kinds in ((1, "dss"), (0, "ds")):
        assert torch.equal(program(*batch.values(), bool(flag)), run_layers(batch, kinds))
        assert torch.equal(compiled(*batch.values(), flag), run_layers(batch, kinds))
    with pytest.raises(ValueError, match="'arg6' must be from 0 to 1, but is 2"):
        program(*batch.values(), 2)
    with pytest.raises(TypeError, match="'arg6' must be an integer"):
        program(*batch.values(), 0.5)


def test_step_must_be_positive(batch):
    body = LOOP.replace("step %c2", "step %step") + "return %last : !q"
    with pytest.raises(ValueError, match="the step of a loop must be positive"):
        compile_body("%end: index, %step: index", body)(*batch.values(), 3, 0)


def test_layers_of_stacked_tensors(batch):
    """Each iteration updates its slice of the caches, and writes its slice of the result."""
    sizes = "[%i, 0, 0, 0, 0] [1, %pages, 2, 16, 64] [1, 1, 1, 1, 1]"
    program = sparse_attn.compile(f"""
        !stack = tensor<?x?x2x16x64xbf16>
        !cache = tensor<?x2x16x64xbf16>
        !q = tensor<3x2x64xbf16>
        !outs = tensor<?x3x2x64xbf16>
        !tables = tensor<?x?xi32>
        !lens = tensor<?xi32>
        func.func @f(%q: !q, %ks: !stack, %vs: !stack, %tables: !tables, %lens: !lens)
            -> (!outs, !stack, !stack) {{
          {CONSTANTS}
          %layers = tensor.dim %ks, %c0 : !stack
          %pages = tensor.dim %ks, %c1 : !stack
          %empty = tensor.empty(%layers) : !outs
          %r:3 = scf.for %i = %c0 to %layers step %c1
              iter_args(%outs = %empty, %ka = %ks, %va = %vs) -> (!outs, !stack, !stack) {{
            %k0 = tensor.extract_slice %ka{sizes} : !stack to !cache
            %v0 = tensor.extract_slice %va{sizes} : !stack to !cache
            %k, %v = sparse_attn.append_kv_cache cache(%k0, %v0 : !cache, !cache)
                batch(%tables, %lens : !tables, !lens) kv(%q, %q : !q, !q) -> !cache, !cache
            %out = sparse_attn.paged_decode qkv(%q, %k, %v : !q, !cache, !cache)
                batch(%tables, %lens : !tables, !lens) -> !q
            %kb = tensor.insert_slice %k into %ka{sizes} : !cache into !stack
            %vb = tensor.insert_slice %v into %va{sizes} : !cache into !stack
            %more = tensor.insert_slice %out into %outs[%i, 0, 0, 0] [1, 3, 2, 64] [1, 1, 1, 1]
                : !q into !outs
            scf.yield %more, %kb, %vb : !outs, !stack, !stack
          }}
          return %r#0, %r#1, %r#2 : !outs, !stack, !stack
        }}""")
    q, lengths = batch["q"][:3, :2], (batch["block_tables"], batch["seq_lens"])
    stacks = [torch.stack([batch[name], -batch[name]]) for name in ("k_cache", "v_cache")]
    expected_stacks, expected = [stack.clone() for stack in stacks], []
    for caches in zip(*expected_stacks, strict=True):
        sparse_attn.append_kv_cache(q, q, *caches, *lengths)
        expected.append(sparse_attn.paged_decode(q, *caches, *lengths))
    # A tracer must be told that the stacks are written, though only through slices.
    for call in (program, torch.compile(program, fullgraph=True, backend="aot_eager")):
        updated = [stack.clone() for stack in stacks]
        assert torch.equal(call(q, *updated, *lengths), torch.stack(expected))
        assert all(map(torch.equal, updated, expected_stacks))
    assert [written for _, _, written in program._compiled.arguments] == [0, 1, 1, 0, 0]

    with pytest.raises(ValueError, match="out-of-bounds"):
        program(q, stacks[0], stacks[1][:1], *lengths)


def test_reshaped_intermediate(batch):
    body = """
        %x = dense(%q)
        %tokens = tensor.dim %x, %c0 : !q
        %size = tensor.dim %x, %c2 : !q
        %flat = tensor.collapse_shape %x [[0], [1, 2]] : !q into tensor<?x?xbf16>
        %again = tensor.expand_shape %flat [[0], [1, 2]] output_shape [%tokens, %heads, %size]
            : tensor<?x?xbf16> into !q
        %some = tensor.extract_slice %again[0, 0, 0] [%tokens, %kept, %size] [1, 1, 1] : !q to !q
        %y = dense(%some)
        return %y : !q"""
    expected = sparse_attn.paged_prefill(**batch | {"q": run_layers(batch, "d")[:, :2]})
    program = compile_body("%heads: index, %kept: index", body)
    assert torch.equal(program(*batch.values(), 4, 2), expected)
    with pytest.raises(ValueError, match="must multiply to its own"):
        program(*batch.values(), 8, 2)


def test_heads_split_from_a_strided_argument(batch):
    body = """
        %tokens = tensor.dim %flat, %c0 : tensor<?x?xbf16>
        %split = tensor.expand_shape %flat [[0], [1, 2]] output_shape [%tokens, %heads, 64]
            : tensor<?x?xbf16> into tensor<?x?x64xbf16>
        %x = tensor.cast %split : tensor<?x?x64xbf16> to !q
        %y = dense(%x)
        return %y : !q"""
    program = compile_body("%flat: tensor<?x?xbf16>, %heads: index", body)
    fused = torch.cat([-batch["q"], batch["q"]], 1).flatten(1)
    assert torch.equal(program(*batch.values(), fused[:, 256:], 4), run_layers(batch, "d"))
