import csv
import json
from fractions import Fraction
from math import comb
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbeta import Screening
from fbeta.errors import InputError
from fbeta.screening.stopping import most_missed


def abstracts(n, seed, telling=0.25):
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.1
    words = rng.integers(300, size=(n, 12))
    own = y[:, None] & (rng.random((n, 12)) < telling)
    return [" ".join(f"w{k}" for k in text) for text in np.where(own, words % 8, words)], y


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 3)), max_size=5), st.integers(0, 60))
def test_the_bound_is_the_hypergeometric_tests(rounds, unread):
    read, found = np.array([(n + k, k) for n, k in rounds], int).reshape(-1, 2).T

    def chance(missed, first):
        n, k = int(read[first:].sum()), int(found[first:].sum())
        ways = (comb(k + missed, j) * comb(unread + n - k - missed, n - j) for j in range(k + 1))
        return Fraction(sum(ways), comb(unread + n, n))

    standing = [
        m for m in range(unread + 1) if all(chance(m, j) > 0.0513 for j in range(len(read)))
    ]
    assert most_missed(read, found, unread, 1 - 0.0513) == max(standing)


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
    assert np.mean(np.array(recalls) >= 0.9) >= 0.9 and np.mean(shares) < most_read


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
    rows = [[f"{k:04d}", f'=é, "{k}"; x\n{text}'] for k, text in enumerate(texts)]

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
