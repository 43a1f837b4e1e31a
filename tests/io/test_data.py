import gzip
import io
import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from fbeta import FBetaSVC
from fbeta.errors import DataNotice, InputError
from support import blobs, quiet

X, Y = blobs(30, 2)
X = np.round(X * [1500, 1], 2)
TOWNS = [["Zürich", "New York", "Paris"][k % 3] for k in range(30)]
LABELS = ["yes" if y > 0 else "no" for y in Y]
NAMES = ("size", "town", "score", "bought")
ROWS = [
    NAMES,
    *((f"{a:.2f}", t, f"{b:.2f}", y) for (a, b), t, y in zip(X, TOWNS, LABELS, strict=True)),
]


def joined(mark=",", rows=ROWS, cell=str):
    return "".join(mark.join(map(cell, row)) + "\n" for row in rows)


CLEAN = joined()
ARFF = "% note\n@RELATION r\n@attribute size real\n@attribute 'town' {Zürich,'New York',Paris}\n"
ARFF += "@attribute score NUMERIC\n@attribute bought {no,yes}\n@data\n"
ARFF += joined(rows=ROWS[1:]).replace("New York", "'New York'")
KEEL = ARFF.replace("size real", "size real [0.1, 9]").replace(
    "@data", "@inputs size, town, score\n@outputs bought\n@data"
)
GROUPED = [NAMES, *((f"{float(row[0]):,.2f}", *row[1:]) for row in ROWS[1:])]
SAME = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "no last line end": CLEAN[:-1],
    "tabs": joined("\t"),
    "bars": joined(" | "),
    "semicolons": joined(";"),
    "decimal commas": joined(";").replace(".", ","),
    "quoted decimal commas": joined(cell='"{}"'.format).replace(".", ","),
    "thousands": joined(rows=GROUPED, cell='"{}"'.format),
    "european thousands": joined(";", GROUPED).translate(str.maketrans(",.", ".,")),
    "spaces": joined("   ").replace("New York", '"New York"'),
    "padded": joined(cell=" {:10}".format),
    "no header": joined(rows=ROWS[1:]),
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "Sales 2020,,,\nexported,2020-01-01,,\n,,,\n" + CLEAN,
    "title and no header": "Sales\n" + joined(rows=ROWS[1:]),
    "units": joined(rows=[NAMES, ("EUR", "", "points", ""), *ROWS[1:]]),
    "comments": "# one\n# two, three\n" + CLEAN + "# end\n",
    "sep line": "sep=;\n" + joined(";"),
    "blank rows": CLEAN.replace("yes\n", "yes\n\n") + ",,,\n  \n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "repeated header": joined(rows=[*ROWS[:9], NAMES, *ROWS[9:]]),
    "pandas index": joined(rows=[("", *NAMES), *((k, *row) for k, row in enumerate(ROWS[1:]))]),
    "r row names": joined(rows=[NAMES, *((k, *row) for k, row in enumerate(ROWS[1:], 1))]),
    "label spellings": CLEAN.replace("yes", "YES ", 1).replace("no\n", "No\n", 2),
    "arff": ARFF,
    "keel": KEEL,
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it(read, form):
    with quiet():
        data = read(SAME[form])
    size, town, score = data.X.columns
    assert np.array_equal(np.c_[size, score], X)
    assert (list(town), list(data.y)) == (TOWNS, LABELS)
    assert data.X.names == (("1", "2", "3") if "no header" in form else NAMES[:3])


def workbook():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    return buffer.getvalue()


def changed(line, row):
    return joined(rows=[*ROWS[: line - 1], row, *ROWS[line:]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed(5, ("1", "Paris", "2")), "file, line 5: 3 fields.*'2'"),
        (changed(2, ("1", "Paris", "2")), "file, line 2: 3 fields"),
        (changed(5, ("1", "Paris", "2", "no", "x")), "file, line 5: 5 fields.*'x'"),
        (changed(5, ("about 3", "Paris", "2", "no")), "file, line 5, column 'size': 'about 3'"),
        (changed(2, ("#OOPS!", "Paris", "2", "no")), "line 2"),
        (changed(5, ("inf", "Paris", "2", "no")), "line 5.*infinite"),
        (changed(5, ("1", '"Paris', "2", "no")), "line 5.*quotes"),
        ("a;b\n1,234;x\n5;y\n", "line 2.*ambiguous.*--decimal"),
        ("1 1:1\n1 1:1 1:2\n", "file, line 2: '1:2' repeats"),
        ("1 1:1\n\n1 4:.\n", r"file, line 3: '4:\.'"),
        ("1 1:1\n1 1:1\n1 99999999999:1\n", "line 3"),
        (changed(5, ("2020-01-02", "Paris", "2", "no")), "line 5"),
        (ARFF + "1,Oslo,2,no\n", "line 38.*not declared"),
        (ARFF + "1,2\n", "line 38: 2 fields"),
        (ARFF + "x,Paris,2,no\n", "line 38.*'x'"),
        (ARFF[: ARFF.index("@data")], "@data"),
        (workbook(), "is a zip archive|damaged workbook"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged gzip"),
        (bytes(range(32)) * 20, "not a text file"),
        ("", "empty"),
        (joined(rows=[NAMES]), "no rows"),
    ],
    ids=lambda value: ascii(value)[-25:],
)
def test_bad_files_are_located(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_columns_by_name_and_place(read):
    for label in ("town", "TOWN", 2, "2", -3):
        assert list(read(CLEAN, label=label).y) == TOWNS
    data = read(CLEAN, ignore="size", group="town", carry=["size"], categorical="score")
    assert data.X.names == ("score",) and data.X.columns[0].dtype == object
    assert list(data.groups) == TOWNS and data.carried == {"size": [row[0] for row in ROWS[1:]]}
    with pytest.raises(InputError, match=r"no column 'price'.*'size'"):
        read(CLEAN, label="price")


def test_each_guess_can_be_overridden(read):
    assert read("a;b\n1,234;x\n5;y\n", decimal=",").X.columns[0][0] == 1.234
    assert read("7,8,9\n1,2,0\n3,4,1\n", header=True).X.names == ("7", "8")
    assert len(read("a,b,c\nd,e,f\n", header=False).y) == 2
    assert read("a:b\n1:2\n", delimiter=":").X.names == ("a",)
    assert list(read("a,b\n1,да\n".encode("cp1251"), encoding="cp1251").y) == ["да"]
    assert read("1 1:1\n", index_base=0).X.shape == (1, 2)
    assert sparse.issparse(read("1 1:1\n", sparse=True).X)


def test_rows_without_a_label_are_reported_and_one_is_one(read):
    with pytest.warns(DataNotice, match=r"skipped 2 row.*3, 5"):
        data = read("a,y\n5,1\n2,\n7,1.0\n4,?\n9,0\n")
    assert list(data.y) == [1, 1, 0] and list(data.X.columns[0]) == [5, 7, 9]


def test_a_table_of_words_with_and_without_a_header(read):
    rows = [
        (t, "big" if a > 0 else "small", y) for t, a, y in zip(TOWNS, X[:, 0], LABELS, strict=True)
    ]
    assert (
        read(joined(rows=rows)).X.shape
        == read(joined(rows=[("t", "s", "y"), *rows])).X.shape
        == (30, 2)
    )


def test_sparse_arff(read):
    data = read(ARFF[: ARFF.index("@data")] + "@data\n{0 3, 1 'New York', 3 yes}\n{2 5}\n")
    assert np.asarray(data.X).tolist() == [[3, "New York", 0], [0, "Zürich", 5]]
    assert list(data.y) == ["yes", "no"]


def libsvm(A, base):
    buffer = io.BytesIO()
    dump_svmlight_file(A, Y, buffer, zero_based=base == 0)
    return buffer.getvalue()


@pytest.mark.parametrize("base", [0, 1])
def test_libsvm_gives_the_model_of_its_csv_and_keeps_its_base_and_width(read, base):
    data = read(libsvm(X, base))
    model = FBetaSVC().fit(data.X, data.y)
    assert np.array_equal(model.decision_function(X), FBetaSVC().fit(X, Y).decision_function(X))
    assert np.asarray(read(f"1 {base}:7\n", like=model.layout_).X).tolist() == [[7, 0]]
    with pytest.warns(DataNotice, match="never seen in training: 9"):
        assert np.asarray(read(f"1 {base + 1}:7 9:1\n", like=model.layout_).X).tolist() == [[0, 7]]


def test_a_wide_and_empty_libsvm_file_stays_sparse(read):
    data = read(libsvm(np.c_[X / [1500, 1], np.zeros((30, 500)), Y], 1))
    assert sparse.issparse(data.X) and "sparse" in data.description
    with quiet():
        assert FBetaSVC().fit(data.X, data.y).scale_ is None


PIECES = [
    *",;\t \"\n\r:{}%#@?.-\0\\'",
    "1e999",
    "nan",
    "é",
    "9" * 30,
    "@data",
    "qid:",
    "²",
    "(",
    "٣",
]


def test_fuzzed_files_give_a_model_or_our_error(read):
    outcomes = Counter()

    @settings(max_examples=settings().max_examples * 15)
    @given(
        st.sampled_from([*SAME.values(), libsvm(X, 1), b"1,2 1:1\n2 2:1\n", b"1\n"]),
        st.lists(
            st.tuples(
                st.floats(0, 1), st.integers(0, 60), st.sampled_from(PIECES) | st.binary(max_size=3)
            ),
            max_size=5,
        ),
        st.sampled_from([None, None, "csv", "libsvm", "arff"]),
        st.floats(0, 3),
    )
    def fuzz(content, edits, format, keep):
        raw = bytearray(content if isinstance(content, bytes) else content.encode())
        for place, cut, piece in edits:
            start = int(place**3 * len(raw))
            raw[start : start + cut] = piece if isinstance(piece, bytes) else piece.encode()
        try:
            data = read(bytes(raw[: int(keep * len(raw))]), format=format)
            model = FBetaSVC(C=1, sigma=1, threshold=0).fit(data.X, data.y)
            again = read(bytes(raw), label=None, like=model.layout_)
            assert np.isfinite(model.decision_function(again.X)).all()
            outcomes["model"] += 1
        except InputError:
            assert edits or format or keep < 1 or content not in SAME.values()
            outcomes["error"] += 1

    with quiet():
        fuzz()
    assert min(outcomes["model"], outcomes["error"]) > 0.05 * outcomes.total()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("purple,2,a\n" + "red,1,a\nblue,5,b\n" * 5, False),
        ("?,red,a\n" + "x,red,a\nz,blue,b\n" * 5, False),
        ("y,y,y,y,y\n" + "y,n,y,n,n\nn,y,y,n,y\n" * 5, False),
        ("sample,400,410,y\n" + "s,1,2,yes\nt,3,4,no\n" * 5, True),
        ("name,mail,churn\n" + "".join(f"n{k},m{k},{LABELS[k]}\n" for k in range(10)), True),
        ("a,b,y\n1,,a\n,4,b\n5,6,a\n", True),
    ],
)
def test_first_rows_that_could_be_either(read, content, named):
    data = read(content)
    assert data.X.named == named and len(data.y) == content.count("\n") - named


def test_new_files_are_read_in_the_light_of_the_model(read):
    data = read(CLEAN)
    like = {"label": None, "like": FBetaSVC().fit(data.X, data.y).layout_}
    for rows in ("5,Oslo,1\n", "5,Oslo,1,no\n", "?,Paris,?\n5,Paris,1\n", "5,Oslo,\n6,Paris,\n"):
        assert len(read(rows, **like).X) == rows.count("\n")
    for content, message in [
        ("size;town;score\n1,250;Paris;2\n", "ambiguous"),
        ("size,town,score\n3,5,Paris,2\n", "line 2: 4 fields"),
        ("7,5,1,2.5\n8,6,1,3.5\n", "column 4 should be the label"),
        ("size,town,score,size\n1,Paris,2,3\n", "several columns"),
        ("size,town,score\nabc,Paris,x\n1,Paris,2\n1,Paris,3\n", "line 2"),
        ("size,town,score\n1,Paris,2\n#2,3\n1,Paris,3\n", "line 3"),
    ]:
        with pytest.raises(InputError, match=message):
            read(content, **like)


def test_declared_columns_are_kept(read):
    content = "zip,dose,y\n" + "".join(
        f"{900 + k // 2 * 7},{k},{LABELS[k % 30]}\n" for k in range(60)
    )
    with pytest.warns(DataNotice, match="'dose' numbers the rows"):
        assert read(content).X.names == ("zip",)
    data = read(content, categorical="zip", numeric="dose")
    with quiet():
        assert len(FBetaSVC(kernel="rbf").fit(data.X, data.y).encoded_names_) == 31
