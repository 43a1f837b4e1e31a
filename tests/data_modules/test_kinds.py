import itertools
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fbeta import FBetaSVC, load
from fbeta.data.frames import from_frame
from fbeta.errors import DataNotice, InputError
from fbeta.io import read_data
from support import DATA, blobs, polars, quiet

both = pytest.mark.parametrize("kernel", ["rbf", "learned"])


X, Y = blobs(120, 2)


DAYS = [datetime(2021, 1, 1) + timedelta(3 * k) for k in range(120)]


def write(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def names(**columns):
    with quiet():
        return (
            FBetaSVC(kernel="rbf")
            .fit(pd.DataFrame({"a": X[:, 0], **columns}), Y)
            .encoded_names_[1:]
        )


@both
@pytest.mark.parametrize(
    "levels", [["NA", "EU"], ["AA", "Aa", "aa"], ["038.1", "38.10"], ["1", "2"]]
)
@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "csv", "arff"])
def test_declared_levels_stay_as_declared(levels, form, kernel, tmp_path):
    column = [levels[k % len(levels)] for k in range(120)]
    y, path = np.array(column) == levels[0], tmp_path / "data"
    if form == "arff":
        rows = "".join(f"{a},{c},{k}\n" for a, c, k in zip(X[:, 0], column, 1 * y, strict=True))
        path.write_text(
            f"@relation r\n@attribute a real\n@attribute c {{{','.join(levels)}}}\n"
            f"@attribute label {{0,1}}\n@data\n{rows}"
        )
    frame = {
        "pandas": lambda: pd.DataFrame({"a": X[:, 0], "c": pd.Categorical(column)}),
        "polars": lambda: polars().DataFrame(
            {"a": X[:, 0], "c": polars().Series(column, dtype=polars().Enum(levels))}
        ),
        "arrow": lambda: pa.table({"a": X[:, 0], "c": pa.array(column).dictionary_encode()}),
        "csv": lambda: read_data(write(path, a=X[:, 0], c=column, label=y), categorical="c").X,
        "arff": lambda: read_data(path).X,
    }[form]()
    with quiet():
        FBetaSVC(kernel=kernel).fit(frame, y).save(tmp_path / "m")
    model, new = load(tmp_path / "m"), write(tmp_path / "new", a=X[:, 1], c=column)
    assert kernel == "learned" or set(model.encoded_names_[1:]) == {f"c={k}" for k in levels}
    for rows in frame, read_data(new, label=None, like=model.layout_).X:
        assert np.array_equal(model.predict(rows), y)


def test_a_model_of_the_first_release_reads_by_its_own_rules():
    model = load(DATA / "1.0.0" / "frame.fbeta")
    frame = pd.DataFrame({"size": 0.0, "town": ["ROME", "NA"], "day": "2020-03-01", "id": 1})
    with quiet():
        found = model.decision_function(frame.astype({"town": "category"}))
        assert np.array_equal(found, model.decision_function(frame.assign(town=["rome", None])))


def test_codes_are_categories(tmp_path):
    codes = ["10001"] * 100 + ["01002", "94110"] * 10
    with pytest.warns(DataNotice, match="'01002'"):
        table = read_data(write(tmp_path / "a", zip=codes, label=Y)).X
    assert table.columns[0].tolist() == codes
    assert read_data(tmp_path / "a", numeric="zip").X.columns[0][-2] == 1002
    diagnoses = [f"V{k % 7}" if k % 5 == 0 else str(400 + k % 30) for k in range(120)]
    assert {"d=v3", "d=401"} <= set(names(d=diagnoses))
    assert not names(ticket=[f"PC {k}" if k % 4 == 0 else str(3000 + k) for k in range(120)])
    with pytest.raises(InputError, match=r"'oops'.*--categorical.*--ignore"):
        names(b=["oops", *X[1:, 1]])


def test_a_long_tail_keeps_its_recurring_values_and_is_not_unseen_later():
    towns = ["Oslo"] * 20 + ["Rome"] * 3 + [f"t{k}" for k in range(97)]
    frame = pd.DataFrame({"a": X[:, 0], "town": towns})
    with pytest.warns(DataNotice, match="99 categories"):
        model = FBetaSVC(kernel="rbf").fit(frame, Y)
    assert (
        model.encoded_names_[1:] == ["town=oslo", "town=rome"] and len(model.predict(frame)) == 120
    )


@pytest.mark.parametrize(("name", "step"), [("EmployeeNumber", 977), ("badge", 2)])
def test_numbers_that_differ_in_every_row_are_left_out(name, step):
    frame = pd.DataFrame({"a": X[:, 0], name: step * np.random.default_rng(0).permutation(120)})
    with pytest.warns(DataNotice, match=f"'{name}'.*left out: to keep it"):
        assert FBetaSVC().fit(frame, Y).encoded_names_ == ["a"]
    assert FBetaSVC().fit(frame.astype(float), Y).encoded_names_ == ["a", name]
    assert names(income=np.random.default_rng(0).choice(90_000, 120, replace=False)) == ["income"]


@pytest.mark.parametrize(
    "format",
    [
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%-d %b %Y",
        "%d.%m.%Y %H:%M",
        "%B %-d, %Y",
        "%d-%b-%y",
        "%d/%m/%y",
        "%Y-%m-%d %H:%M:%S UTC",
    ],
)
def test_dates_are_read_by_one_format_that_the_model_keeps(format, tmp_path):
    # Windows's strftime has no %-d.
    text = [day.strftime(format.replace("%-d", str(day.day))) for day in DAYS]
    truth = pd.DataFrame({"day": DAYS, "a": X[:, 0]})
    data = read_data(write(tmp_path / "a", day=text, a=X[:, 0], label=Y))
    assert np.array_equal(data.X.columns[0], truth.day.astype("datetime64[s]").astype(int))
    FBetaSVC().fit(data.X, Y).save(tmp_path / "m")
    model, new = load(tmp_path / "m"), write(tmp_path / "b", day=text[1:3], a=X[1:3, 0])
    for rows in (
        read_data(new, label=None, like=model.layout_).X,
        pd.read_csv(new),
        truth[1:3].to_numpy(),
    ):
        assert model.decision_function(rows) == pytest.approx(model.decision_function(truth[1:3]))


def test_ambiguous_dates_name_the_flag(cli):
    pairs = itertools.islice(itertools.product(range(1, 13), repeat=2), 120)
    write("a", day=[f"{a}/{b}/2021" for a, b in pairs], a=X[:, 0], label=Y)
    assert "--date-format %d/%m/%Y or %m/%d/%Y" in cli("train", "a")[1]
    assert read_data("a", date_format="%m/%d/%Y").X.columns[0][1] == 1_609_545_600
    assert "told apart" not in cli("train", "a", "--date-format", "%d/%m/%Y", "-o", "m")[1]
    write("b", day=["1/2/2021", "1/13/2021"], a=0)
    assert "line 3" in cli("predict", "m", "b", status=2)[1]


@both
def test_other_containers(kernel):
    frame = pd.DataFrame({"a": X[:, 0], "c": np.where(X[:, 1] > 1, "x", "y"), "day": DAYS})
    model = FBetaSVC(kernel=kernel).fit(frame, Y)
    expected = model.decision_function(frame)
    for other in pa.Table.from_pandas(frame), polars().from_pandas(frame):
        assert FBetaSVC(kernel=kernel).fit(other, Y).decision_function(other) == pytest.approx(
            expected
        )
    assert model.decision_function(frame.to_numpy()) == pytest.approx(expected)
    labels = pd.DataFrame({"p": pd.array([None, *(Y[1:] > 0)], "boolean"), "q": Y < 0})
    for data, remedy in [
        ((polars().from_pandas(frame).lazy(), Y), "collect"),
        ((polars().DataFrame({"v": X}), Y), "column of its own"),
        ((frame, labels), "drop that row"),
    ]:
        with pytest.raises(InputError, match=remedy):
            FBetaSVC(kernel=kernel).fit(*data)


def test_one_row_of_a_table():
    data = read_data(DATA / "diabetes.csv")
    model = FBetaSVC().fit(data.X[:200], data.y[:200])
    assert model.decision_function(data.X[3]) == pytest.approx(model.decision_function(data.X)[3])


@pytest.mark.parametrize(
    "strays", [["1O.5", "l2.3", "O.7"], ["<0.1", "<0.5", ">200", "<1", ">9"] * 4]
)
def test_measurements_with_strays_are_not_codes(strays):
    with pytest.raises(InputError, match="is not a number"):
        names(b=[*strays, *X[len(strays) :, 1]])


@pytest.mark.parametrize(("year", "format"), [(2021, "%y/%m/%d"), (1950, "%d %b %y")])
def test_years_of_two_digits(year, format, tmp_path):
    days = pd.Series([day.replace(year=year) for day in DAYS], dtype="datetime64[s]")
    table = read_data(write(tmp_path / "a", day=days.dt.strftime(format), a=X[:, 0], label=Y)).X
    assert np.array_equal(table.columns[0], days.astype(int))


def test_a_few_numbers_with_common_words_are_categories():
    years = [*map(str, range(1, 21))] * 20 + [">20"] * 50 + ["<1"] * 20
    assert from_frame(pd.DataFrame({"experience": years})).columns[0].tolist() == years


def test_true_and_false_in_a_file_are_as_in_a_frame(cli):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=200).round(3), "late": rng.random(200) < 0.4})
    y = X.a + X.late + rng.normal(size=200) > 1
    X.assign(label=y).to_csv("a.csv", index=False)
    cli("train", "a.csv", "--increasing", "late", "-o", "m")
    expected = FBetaSVC(monotone={"late": 1}).fit(X, y).decision_function(X)
    assert load("m").decision_function(X) == pytest.approx(expected)


@pytest.mark.parametrize("format", ["%Y%m%d", "%d%m%Y", "%y%m%d", "%Y%m"])
def test_digits_that_are_declared_as_dates_are_dates(format, cli):
    days = pd.date_range("2003-01-01", periods=120, freq="MS")
    X = pd.DataFrame({"day": days.strftime(format).astype(int), "a": np.arange(120) % 7 + 1001})
    X.assign(label=X.a > 1004).to_csv("a.csv", index=False)
    data = read_data("a.csv", date_format=format)
    assert list(data.X.dates) == ["day"]
    assert list(data.X.columns[0]) == [day.timestamp() for day in days]
    model = FBetaSVC(kernel="rbf", assume_independent=True).fit(data.X, data.y)
    for again in X, X.to_dict("records"), read_data("a.csv", like=model.layout_).X:
        assert model.decision_function(again) == pytest.approx(model.decision_function(data.X))


POINTS, SIDES = blobs(150, 2)
NUMBERS = (20 + 3 * POINTS).round(1)


def amounts(price="{} USD", rate="{}%", factor=1):
    columns = map(price.format, NUMBERS[:, 0]), map(rate.format, NUMBERS[:, 1] * factor)
    return pd.DataFrame(dict(zip(("price", "rate"), map(list, columns), strict=True)))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    FBetaSVC().fit(amounts(), SIDES).save(path := tmp_path_factory.mktemp("amounts") / "m")
    return load(path)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (amounts("{} JPY"), "'price' was in USD.*JPY"),
        (amounts("€{}"), "'price' was in USD.*€"),
        (amounts(rate="{}"), "'rate' had a % sign"),
        (NUMBERS, "'rate' had a % sign"),
        ({"price": "3 GBP", "rate": "20%"}, "GBP"),
        ({"price": 3, "rate": 20}, "% sign"),
        (pd.concat([amounts(), amounts("{} JPY")]), "JPY and in USD"),
    ],
)
def test_another_unit_is_refused(model, rows, message):
    with pytest.raises(InputError, match=message):
        model.predict(rows)


@pytest.mark.parametrize("rows", [amounts("${}"), amounts("{}"), amounts(rate="{}", factor=0.01)])
def test_the_same_amounts_may_be_written_otherwise(model, rows):
    assert model.decision_function(rows) == pytest.approx(model.decision_function(amounts()))


def test_a_sign_that_training_did_not_have_is_refused_in_a_file(cli):
    amounts(rate="{}").assign(label=np.array(SIDES)).to_csv("a.csv", index=False)
    amounts().to_csv("b.csv", index=False)
    cli("train", "a.csv", "-o", "m")
    assert "now has a % sign" in cli("predict", "m", "b.csv", status=2)[1]


@pytest.mark.parametrize("rows", [50, 150])
def test_times_in_another_unit_are_refused_in_any_number_of_rows(rows):
    minutes = np.arange(60)
    with quiet():
        model = FBetaSVC().fit(pd.DataFrame({"at": [f"08:{k:02}" for k in minutes]}), minutes > 40)
    with pytest.raises(InputError, match="write both in the same way"):
        model.predict(pd.DataFrame({"at": np.full(rows, 40_000.0)}))
