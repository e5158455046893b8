"""The manual's ``sh`` and ``python`` examples, as typed. ``console`` ones need other systems."""

import os
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).parents[1]
INTERPRETERS = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}


def extract_code_blocks(page, *languages):
    """Return (language, code) in the page's order, without the README's block that runs tests."""
    text = (ROOT / "docs" / f"{page}.md").read_text().rpartition("## Using it")[2]
    return re.findall(rf"^```({'|'.join(languages)})\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_page(page, directory):
    """Run a page's examples in order. Consecutive blocks of one language share a process."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, blocks in groupby(extract_code_blocks(page, *INTERPRETERS), lambda b: b[0]):
        command = [*INTERPRETERS[language], "\n".join(code for _, code in blocks)]
        subprocess.run(command, cwd=directory, env=os.environ | {"PATH": path}, check=True)
