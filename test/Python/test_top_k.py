import pytest
import torch

import sparse_attn

PROGRAM = """
!lens = tensor<?xi32>
func.func @f(%logits: tensor<?x?xf32>, %starts: !lens, %ends: !lens, %tables: tensor<?x?xi32>)
    -> (tensor<?x?xi32>, tensor<?x?xf32>) {
  %slots, %values = sparse_attn.top_k_per_row_prefill 3 of %logits : tensor<?x?xf32>
      range(%starts, %ends : !lens, !lens) block_tables(%tables : tensor<?x?xi32>)
      {page_size = 2, relative} -> tensor<?x?xi32>, tensor<?x?xf32>
  return %slots, %values : tensor<?x?xi32>, tensor<?x?xf32>
}
"""


def test_slots_and_values_directly_and_compiled(device):
    logits = torch.tensor([[9.0, 1, 5, 5, 7, 5], [3, 4, 9, 9, 9, 9]], device=device)
    starts, ends = torch.tensor([[1, 0], [6, 2]], device=device).int()
    tables = torch.tensor([[10, 20, 30]], device=device).int()
    options = {"block_tables": tables, "page_size": 2, "relative": True, "return_values": True}
    for slots, values in (
        sparse_attn.top_k_per_row_prefill(logits, starts, ends, 3, **options),
        sparse_attn.compile(PROGRAM)(logits, starts, ends, tables),
    ):
        assert slots.tolist() == [[21, 40, 41], [20, 21, -1]]
        assert values.tolist() == [[5, 5, 7], [3, 4, -torch.inf]]


@pytest.mark.parametrize("variant", [None, "short", "long", "cluster", "adaptive"])
def test_one_graph_serves_any_length(device, variant):
    if device == "cpu":
        pytest.skip("graphs belong to CUDA")
    logits = torch.randperm(4 * 2**18, device=device).float().view(4, -1)
    lens = torch.full((4,), 2048, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = sparse_attn.top_k_per_row_decode(logits, lens, 1024, variant=variant, order="any")
    for length in (2048, 200_000):
        lens.fill_(length)
        graph.replay()
        expected = logits[:, :length].topk(1024).indices
        assert torch.equal(found.sort().values.long(), expected.sort().values)


def test_bad_arguments(device):
    logits, lens = torch.zeros(4, 9, device=device), torch.ones(4, device=device).int()
    for options, message in [
        ({"k": -1}, "'k' must be at least 0"),
        ({"k": 2, "next_n": 2}, "'logits' must have size 8"),
        ({"k": 2, "order": "descending"}, "'order' must be one of"),
        ({"k": 2, "block_tables": lens[:, None]}, "'page_size' must be at least 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            sparse_attn.top_k_per_row_decode(logits, lens, **options)
    with pytest.raises(TypeError, match="f32, bf16 or f16, but has f64"):
        sparse_attn.top_k_per_row_decode(logits.double(), lens, 2)
