"""Saves the Q, K and V that one layer of a pretrained model computes for a text.

Needs torch and transformers.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from paged_file import save_paged
from transformers import AttentionInterface, AutoModel, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--layer", type=int, default=15)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--text", type=Path, help="default: Python's language reference")
    args = parser.parse_args()

    text = args.text.read_text("utf-8-sig") if args.text else "\n".join(topics.values())
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    ids = tokenizer(text, truncation=True, max_length=args.tokens)["input_ids"]
    if len(ids) < args.tokens:
        parser.error(f"the text must have {args.tokens} tokens, but has {len(ids)}")

    def attend(module: Any, *operands: Any, **options: Any) -> Any:
        if module.layer_idx == args.layer:
            q, k, v = (x[0].transpose(0, 1).numpy() for x in operands[:3])
            # stem_prefill.mlir uses the usual scale, which not every model does.
            factor = (options.get("scaling") or q.shape[-1] ** -0.5) * q.shape[-1] ** 0.5
            save_paged(args.output, q * factor, k, v)
            print(f"{args.output}: layer {args.layer}, Q {q.shape}, K and V {k.shape}")
            raise SystemExit
        return sdpa_attention_forward(module, *operands, **options)

    AttentionInterface.register("capture", attend)
    model = AutoModel.from_pretrained(
        args.model, attn_implementation="capture", dtype=torch.float32
    )
    with torch.inference_mode():
        model(torch.tensor([ids]), use_cache=False)
    parser.error(f"{args.model} has no attention layer {args.layer}")


if __name__ == "__main__":
    main()
