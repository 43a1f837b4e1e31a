from pathlib import Path

import numpy as np

from fbeta import FBetaSVC
from fbeta.io import read_data
from support import blobs, ring

X, Y = blobs(60, 2, gap=5)


def test_bare_labels_are_rows_of_zeros_for_a_libsvm_model(cli):
    Path("a").write_text("".join(f"{c} 1:{a} 2:{b}\n" for (a, b), c in zip(X, Y, strict=True)))
    Path("b").write_text("1\n-1\n")
    Path("c").write_text("1 1:0\n-1 2:0\n")
    cli("train", "a", "-o", "m")
    assert cli("predict", "m", "b") == cli("predict", "m", "c")


def test_sliced_rows_keep_their_index_base(tmp_path):
    (tmp_path / "a").write_text("".join(f"{c} 0:{a} 1:{b}\n" for a, b, c in np.c_[ring(100)]))
    (tmp_path / "b").write_text("1 1:3\n")
    data = read_data(tmp_path / "a", sparse=True)
    model = FBetaSVC(kernel="rbf").fit(data.X[:80], data.y[:80])
    assert read_data(tmp_path / "b", like=model.layout_).X.toarray().tolist() == [[0, 3]]


def test_libsvm_as_people_write_it(read):
    data = read("# top\r\n+1 qid:3 3:1.5 1:2 # note\r\n-1\r\n\r\n-1 2:1e-1\r\n")
    assert np.asarray(data.X).tolist() == [[2, 0, 1.5], [0, 0, 0], [0, 0.1, 0]]
    assert list(data.y) == [1, -1, -1]
    assert read("1,3 1:1\n2 1:2\n 1:3\n").y.tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]
