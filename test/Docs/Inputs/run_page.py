"""run_page.py PAGE: saves the page's program, runs its commands, and checks the lines shown."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

page = Path(sys.argv[1])
text = page.read_text()
name, program = re.search(r"`(\w+\.mlir)`:\s+```mlir\n(.*?)```", text, re.DOTALL).groups()
Path(name).write_text(program)
Path("examples").symlink_to(page.parents[1] / "examples")

consoles = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
steps = re.split(r"^\$ ", consoles, flags=re.MULTILINE)[1:]
assert steps
for step in steps:
    command, *shown = step.splitlines()
    command = re.sub("^python ", shlex.quote(sys.executable) + " ", command)
    output = subprocess.check_output(["bash", "-o", "pipefail", "-c", command], text=True)
    lines = iter(output.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, found) for found in lines), (command, line, output)
