import csv
import json
import pickle
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fbeta import Screening
from fbeta.errors import InputError
from fbeta.screening import largest_total
from support import python


def abstracts(n, seed, telling=0.25):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.1
    words = rng.integers(300, size=(n, 12))
    own = y[:, None] & (rng.random((n, 12)) < telling)
    return [" ".join(f"w{k}" for k in text) for text in np.where(own, words % 8, words)], y


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("total", [1, 4, 9])
def test_the_exact_chance_that_the_bound_ever_fails_is_small(total, confidence):
    def chance(unread, history):
        """Over every outcome of the samples, where ranking finds a positive after each miss."""
        shares, hits, before = np.array(history, float).reshape(-1, 3).T
        if largest_total(shares, hits, before, range(60), confidence) < total:
            return 1.0
        found = int(before[-1] + hits[-1]) if history else 0
        if history and not hits[-1] and 0 < found < total:
            found, unread = found + 1, unread - 1
        if unread < 8 or found == total:
            return 0.0
        left = total - found
        ways = {k: comb(left, k) * comb(unread - left, 8 - k) for k in range(min(left, 8) + 1)}
        return sum(
            count / comb(unread, 8) * chance(unread - 8, [*history, (8 / unread, k, found)])
            for k, count in ways.items()
            if count
        )

    assert chance(40, []) <= 1 - confidence


def with_hidden_positives(seed, hidden):
    """Of 100 positives in 600 rows, ``hidden`` lie at the far end of the first column."""
    X, y = np.random.default_rng(seed).normal(size=(600, 2)), np.arange(600) < 100
    X[:100, 0] += np.where(np.arange(100) < 100 - hidden, 6, -6)
    return Screening(X, seed).tell([0, 599], [1, 0]), y


def read_until(screening, y, target):
    while screening.recall() < target:
        screening.tell(rows := screening.next(25), y[rows])
    return np.mean(screening.labels[y] == 1)


def test_the_bound_holds_if_the_ranking_puts_positives_last():
    assert sum(read_until(*with_hidden_positives(seed, 25), 0.8) < 0.8 for seed in range(20)) <= 2


def test_only_samples_count_and_only_as_far_as_they_are_told():
    screening, y = with_hidden_positives(0, 0)
    while not screening.pools[rows := screening.next(25)].any():
        screening.tell(rows, y[rows])
        assert screening.recall() == np.sum(screening.labels == 1) / np.sum(screening.labels != 0)
    screening.tell(rows[1:], y[rows[1:]])
    in_part = screening.recall()
    whole = screening.tell(rows[:1], [0]).recall()
    assert in_part < whole and whole > 100 / np.sum(screening.labels != 0)
    # Negatives of one's own choice must not make the sample look like a larger share.
    assert screening.tell(np.flatnonzero(screening.labels < 0)[:200], [0] * 200).recall() == whole
    with pytest.raises(InputError, match="both 0 and -1"):
        screening.tell([0, 1, 2], [1, 0, -1])


def test_an_older_pickle_goes_on():
    screening, y = with_hidden_positives(0, 0)
    vars(screening).pop("pools", None)
    older = pickle.dumps(screening, 2).replace(b"fbeta.screening\n", b"fbeta.screening.rounds\n")
    assert read_until(pickle.loads(older), y, 0.8) == 1
    assert b".rounds" in older
    python("import pickle; pickle.loads(bytes.fromhex(input()))", input=older.hex())


@pytest.mark.parametrize(("telling", "most_read"), [(0.4, 0.75), (0.0, 1.0)])
def test_the_bound_holds_whether_or_not_the_words_tell(telling, most_read):
    recalls, shares = [], []
    for seed in range(20):
        texts, y = abstracts(600, seed, telling)
        screening = Screening(texts, seed)
        while screening.recall(0.9) < 0.9:
            screening.tell(rows := screening.next(30), y[rows])
        recalls.append(np.mean(screening.labels[y] == 1))
        shares.append(np.mean(screening.labels >= 0))
    assert np.mean(np.array(recalls) >= 0.9) >= 0.9 and np.mean(shares) <= most_read


def test_rows_of_ones_own_choice_and_unfinished_rounds_prove_nothing():
    texts, y = abstracts(400, 0)
    screening = Screening(texts).tell(np.flatnonzero(y)[:5], [True] * 5)
    screening.tell(np.flatnonzero(~y)[:300], [False] * 300)
    assert screening.recall() == 5 / 100
    rows = screening.next(60)
    screening.tell(easy := rows[~y[rows]], y[easy])
    assert screening.recall() == 5 / (100 - len(easy))
    assert set(screening.next(3)) == set(rows[y[rows]])
    with pytest.raises(InputError, match="true or false"):
        screening.tell([0], ["maybe"])
    with pytest.raises(InputError, match="from 0 to 399"):
        screening.tell([-1], [1])


@pytest.mark.parametrize(("mark", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")])
def test_the_command_keeps_its_state_in_the_file(mark, encoding, cli):
    texts, y = abstracts(300, 1, 0.5)
    letters = "éabcdefghi"  # Text that is not ASCII is slow to split, so few rows have it.
    rows = [[f"{k:04d}", f'={letters[k % 10]}, "{k}"; x\n{text}'] for k, text in enumerate(texts)]

    def save(records, encoding):
        with open("a.csv", "w", newline="", encoding=encoding) as file:
            csv.writer(file, delimiter=mark).writerows(records)

    save([["id", "abstract"], *rows], encoding)
    while (
        found := json.loads(cli("screen", "a.csv", "--ignore", "id", "--recall", 0.9, "--json")[0])
    )["lines"]:
        before = Path("a.csv").read_bytes()
        assert "25 rows whose" in cli("screen", "a.csv")[0] and Path("a.csv").read_bytes() == before
        with open("a.csv", newline="", encoding="utf-8-sig") as file:
            header, *records = csv.reader(file, delimiter=mark)
        assert header == ["id", "abstract", "label", "screening_round"]
        assert sorted(record[:2] for record in records) == rows
        for record in (own for own in records if own[3] and not own[2]):
            record[2] = "Yes" if y[int(record[0])] else "no"
        save([header, *sorted(records, key=lambda record: record[3])], encoding)
    assert found["recall"] >= 0.9 and found["found"] >= 0.9 * y.sum() and found["read"] < 280
    save([header, [*rows[0], "perhaps", ""], *records], encoding)
    assert "line 2: the label 'perhaps'" in cli("screen", "a.csv", status=2)[1]


def screen(cli, *flags, name="a.csv"):
    return json.loads(cli("screen", name, "--json", *flags)[0])


def test_old_rounds_count_as_ranked_and_added_rows_void_a_sample(cli):
    texts, y = abstracts(600, 2, 0.8)
    read = y | (np.arange(600) < 200)
    old = {"label": np.where(read, y.astype(int).astype(str), ""), "abstract": texts}
    rounds = np.where(read, np.where(y, "1", "2"), "")
    pd.DataFrame(old | {"screening_round": rounds}).to_csv("a.csv", index=False)
    assert screen(cli, "--rows", 200)["recall"] == y.sum() / (y.sum() + np.sum(~read))
    frame = pd.read_csv("a.csv", dtype=str, keep_default_na=False)
    sample = frame.screening_round == f"3 (random from {np.sum(~read)})"
    assert sample.sum() == 200
    frame.loc[sample, "label"] = "no"
    frame.sample(frac=1, random_state=0).to_csv("a.csv", index=False)
    assert "You can stop" in cli("screen", "a.csv", "--recall", 0.9)[0]
    with open("a.csv", "a") as file:
        file.write(",a study from a later search,\n")
    assert screen(cli, "--recall", 0.9)["recall"] == y.sum() / (y.sum() + np.sum(~read) - 199)


@pytest.mark.parametrize("unread", ["-1", "NA", "maybe"])
def test_another_mark_of_unread_rows_is_asked_about(unread, cli):
    frame = pd.DataFrame({"text": abstracts(60, 0)[0], "label": ["1", "0"] + [unread] * 58})
    frame.to_csv("a.csv", index=False)
    assert f'--unlabelled="{unread}"' in cli("screen", "a.csv", status=2)[1]
    assert screen(cli, f"--unlabelled={unread}")["read"] == 2


def test_decisions_in_another_column_are_asked_about(cli):
    frame = pd.DataFrame({"text": abstracts(60, 0)[0], "included": ["1", "0"] + [""] * 58})
    frame.to_csv("a.csv", index=False)
    assert '--label "included"' in cli("screen", "a.csv", status=2)[1]
    assert screen(cli, "--label", "included")["read"] == 2


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("TI\tIS\tAB", '"Smart" cities {k}\t{issue}\t{text}\t', "utf-8-sig"),
        ("TI\tIS\tAB", '"Unclosed {k}\t{issue}\t{text} of 5"', "utf-8"),
        ('"Title",Issue,Abstract', '"A ""b"" {k}", {issue} ,"x\r\ny\n{text}"', "utf-8"),
        ("Title;Issue;Abstract", "Статья {k};{issue};{text}", "cp1251"),
    ],
)
def test_an_export_is_read_and_keeps_its_bytes(header, row, encoding, cli):
    issues = ["1-2", "#REF!", *range(38)]
    rows = [row.format(k=k, issue=issues[k], text=t) for k, t in enumerate(abstracts(40, 0)[0])]
    Path("a.txt").write_bytes("".join(f"{line}\r\n" for line in [header, *rows]).encode(encoding))
    assert screen(cli, "--rows", 40, name="a.txt")["rows"] == 40
    mark = next(mark for mark in "\t;," if mark in header)
    lines = [f"{header}{mark}label{mark}screening_round"]
    lines += [f"{line.removesuffix(mark)}{mark}{mark}1" for line in rows]
    assert Path("a.txt").read_bytes() == "".join(f"{line}\r\n" for line in lines).encode(encoding)


@pytest.mark.parametrize("name", ["a.ris", "a.txt"])
def test_ris_is_named(name, cli):
    Path(name).write_text("TY  - JOUR\nTI  - A study\nER  - \n")
    assert "RIS" in cli("screen", name, status=2)[1]


@pytest.mark.parametrize(("name", "length"), [("Abstract", 12), ("Inhalt", 12), ("Title", 5)])
def test_rows_are_ranked_by_their_prose_alone(name, length, cli):
    texts, y = abstracts(200, 3, 0.6)
    texts = [" ".join(text.split()[:length]) for text in texts]
    frame = pd.DataFrame({name: texts, "Year": np.arange(200) % 30 + 1990})
    frame["Authors"] = [f"Li{k} A., Roy{k % 7} B., Kim{k % 11} C." for k in range(200)]
    frame["Source title"] = [f"The Journal of Topic{k % 9}" for k in range(200)]
    alone = Screening(texts).tell(range(30), y[:30]).next()
    assert list(Screening(frame).tell(range(30), y[:30]).next()) == list(alone)
    frame.assign(label=[*y[:30], *[""] * 170]).to_csv("a.csv", index=False)
    assert screen(cli)["lines"] == sorted(alone + 2)


def test_without_prose_the_numbers_rank(cli):
    size = np.random.default_rng(0).permutation(100) + 0.5
    labels = [*(size[:50] > 70), *[""] * 50]
    pd.DataFrame({"size": size, "label": labels}).to_csv("a.csv", index=False, sep=";", decimal=",")
    assert screen(cli, "--rows", 5)["lines"] == sorted(np.argsort(-size[50:])[:5] + 52)
