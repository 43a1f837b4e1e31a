import os
import signal
import subprocess
import sys

import pytest

from fbeta.runtime.atomic import FileKind, replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs owners and signals")


@pytest.mark.parametrize("may_give_away", [True, False])
@pytest.mark.parametrize("owner_only", [False, True])
def test_a_replaced_file_keeps_its_owner(owner_only, may_give_away, tmp_path, monkeypatch):
    (path := tmp_path / "m").write_bytes(b"old")
    path.chmod(0o640)
    try:
        os.chown(path, 1234, 5678)
    except OSError:
        pytest.skip("needs the right to give files away")

    def group_only(name, owner, group):
        if owner != -1:
            raise PermissionError
        os.chown(name, owner, group)

    if not may_give_away:
        monkeypatch.setattr(os, "lchown", group_only)
    with replacing(path, FileKind.starting("old", b"old"), owner_only) as file:
        file.write(b"new")
    found = path.stat()
    assert (found.st_uid, found.st_gid) == (1234 if may_give_away else os.getuid(), 5678)
    assert path.read_bytes() == b"new" and found.st_mode & 0o777 == (0o600 if owner_only else 0o640)


@pytest.mark.parametrize("handled", [False, True])
def test_sigterm_leaves_no_partial_file(handled, tmp_path):
    code = f"""
import signal
from fbeta.runtime.atomic import FileKind, replacing, together
signal.signal(signal.SIGTERM, (lambda *_: None) if {handled} else signal.SIG_DFL)
with together():
    for name in "ab":
        with replacing(name, FileKind.starting("any", b"")):
            if name == "b":
                signal.raise_signal(signal.SIGTERM)
"""
    status = subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode
    expected = (0, ["a", "b"]) if handled else (-signal.SIGTERM, [])
    assert (status, sorted(os.listdir(tmp_path))) == expected
