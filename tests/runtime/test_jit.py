import os

import pytest

from fbeta.runtime.jit import interruptible, jit
from support import python


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_truncated_cache_file_is_written_again(ending, kept, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def half(x):
        return x / 2

    jit(half)(3)
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    for hits in 0, 1:
        compiled = jit(half)
        assert compiled(3) == 1.5 and sum(compiled.stats.cache_hits.values()) == hits


@pytest.mark.parametrize("filled", [False, True])
def test_a_cache_folder_that_cannot_be_written_to(filled, tmp_path):
    # Permissions do not bind root, so numba's own probe of a folder is made to fail.
    refusing = """
import tempfile
def refuse(*args, **kwargs):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""
    (tmp_path / "own.py").write_text(
        "from fbeta.runtime.jit import jit\n@jit\ndef half(x): return x / 2"
    )
    code = "from own import half; print(half(3), sum(half.stats.cache_hits.values()))"
    options = {"cwd": tmp_path, "env": os.environ | {"HOME": "/nonexistent"}}
    if filled:
        python("from own import half; half(3)", **options)
    assert python(refusing + code, **options) == f"1.5 {filled:d}\n"


def test_lanes_follow_the_processor_that_is_compiled_for(monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert python("from fbeta.runtime import lanes; print(lanes.WIDTH)").strip() == "16"


def test_ctrl_c_within_compiled_code():
    with pytest.raises(KeyboardInterrupt), interruptible():
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()
    with pytest.raises(SystemError), interruptible():
        raise SystemError
