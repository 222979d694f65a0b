#!/usr/bin/env python3
"""Writes the reference of the dialect and its passes from ODS."""

import argparse
import html
import json
import re
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


def describe_operands(section: str, records: dict[str, Any]) -> str:
    """mlir-tblgen shows the type of each operand and attribute, but not what ODS says of it."""
    heading = re.match(r"### `sparse_attn\.\w+` \(::sparse_attn::(\w+)\)", section)
    op = heading and records[f"SparseAttn_{heading[1]}"]
    for value, name in op["arguments"]["args"] + op["results"]["args"] if op else []:
        record = records[value["def"]]
        if "OpVariable" not in record["!superclasses"] or not record["summary"]:
            continue
        text = record["summary"]
        if "Optional" in records[record["constraint"]["def"]]["!superclasses"]:
            text += " (optional)"
        section = re.sub(rf"(\| `{name}` \| ).*", rf"\g<1>{text} |", section)
        row = rf"(<tr><td><code>{name}</code></td><td>.*?</td><td>)"
        section = re.sub(row, rf"\g<1>{html.escape(text)}: ", section)
    return section


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "docs/reference")
    parser.add_argument("--llvm", type=Path, default=Path("/usr/lib/llvm-22"))
    args = parser.parse_args()

    def generate(tool: str, source: str, *options: str) -> str:
        includes = "-I", ROOT / "include", "-I", args.llvm / "include"
        command = [args.llvm / "bin" / tool, *includes, ROOT / "include/SparseAttn" / source]
        return subprocess.check_output([*command, *options], text=True)

    records = json.loads(generate("llvm-tblgen", "Dialect/Ops.td", "-dump-json"))
    dialect = generate("mlir-tblgen", "Dialect/Ops.td", "-gen-dialect-doc", "-dialect=sparse_attn")
    sections = re.split(r"(?m)^(?=### )", dialect.replace("[TOC]\n\n", ""))
    (args.folder / "dialect.md").write_text(
        "".join(describe_operands(s, records) for s in sections)
    )
    passes = (
        generate("mlir-tblgen", source, "-gen-pass-doc")
        for source in ("Transforms/Passes.td", "Compiler/Report.td")
    )
    (args.folder / "passes.md").write_text("\n".join(["# Passes", *passes]))


if __name__ == "__main__":
    main()
