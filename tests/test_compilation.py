"""The cache of compiled kernels."""

import os
import subprocess
import sys
from pathlib import Path


def test_kernels_are_cached_without_a_writable_installation_or_home(tmp_path):
    (tmp_path / "example.py").write_text(
        "from brainseg_bids.compilation import compile_kernel\n"
        "@compile_kernel\ndef double(x): return 2 * x\n"
        "print(double(1), sum(double.stats.cache_hits.values()))\n"
    )
    # A file in the place of each cache directory stops even root
    (blocked := tmp_path / "__pycache__").touch()
    variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    environment = os.environ | variables | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, Path(tmp_path, "example.py")]
    outputs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    assert outputs == ["2 0\n", "2 1\n"]
