"""Models as files and as pickles. Both hold a versioned record of plain values and arrays.

The header of format 5
----------------------
fbeta, release, params
    the releases that wrote it and that trained it, and the parameters. An object is its registered
    ``name`` and its ``settings``. A fitted kernel is its ``kernel``, ``metric``, ``metrics``,
    ``theta``, ``schema``, the typical rows that it has ``seen``, and its ``sketch``
schema
    ``width``, ``named``, ``encoding`` (indicators, codes or kernel values), the features that were
    ``complete``, whether the model is ``private`` (reveals no subject), ``origin`` (the
    file's name, size and hash, and how it was read), and ``columns``. Each has ``name``, ``kind``,
    ``fill``, ``categories`` or words, rarer ``others``, whether the rarest were ``pooled``,
    ``exact``, the ``spellings`` seen, ``amounts`` (a currency, % sign or unit of time; the mean
    size; the decimal mark), ``date_format``, ``factors`` such as inverse document frequencies, and
    a text's ``word_rules`` and ``weights``
labels
    ``kind`` (binary, rest, multiclass, multilabel), ``classes``, ``dtype``, the ``names`` of
    several labels, and the index of the ``positive`` one
metrics
    each with the ``kind`` of scaling, its ``shape`` (limits; median and spread; or knots and
    ranks), ``centre`` and ``factor``, and any per-feature ``weights``; or for the learned kernel
    ``basis``, ``rise``, ``slope``, ``weight``, and whether it is ``precise`` (float64); or the
    ``settings`` of your own metric
heads
    for each class: its ``machine``, the ``rule``, the ``calibration`` (slope and offset),
    ``threshold``, ``plan``, ``left_out`` and ``selection``. After a recalibration, ``original`` is
    the training rows' ``left_out``
left_out
    ``values``, ``positive`` and ``weight`` in an order of fbeta's own; ``rows`` gives each one's
    place in X, and recurs for its duplicates. Also ``evidence``, ``periods``, the ``unit``,
    the ``selection_bias`` that was taken off (in bins, its class's mean), and for a share the
    ``ties`` of equal rows. A private model has no ``rows``, and each entry is one of its ``bins``:
    ``counts`` rows, evenly from its value to ``high``. ``by_row`` in a head is empty
route
    if there is a second fit: its ``model``, a record like this one, and the ``gate``, a machine
    with ``metrics`` of its own that is positive for the rows that it answers
findings
    each one's ``kind``, ``columns``, ``figures`` and ``action``. The figure ``falls`` says by
    measure how much further down the estimate's interval reaches
profile
    up to 96 ``typical`` rows or averages for explanations, each column's ``summaries`` for drift,
    each SVM's ``relevances``, and a ``sketch`` of the training rows, as ``sums`` of hashes
gains, training_rows, copies
    the factor on each SVM's distance past its threshold; the rows of X; pairs of a duplicate and
    the row that stands for it

A prediction from the file
--------------------------
A score is ``gains`` times (f(x) - ``threshold``); ``decision_function`` negates it if ``positive``
is 0. f depends on the machine's ``kind``:

expansion
    ``intercept`` + sum(``coef`` k(x, centre)), by its ``kernel``, ``theta`` and ``metric``, an
    index into ``metrics``. ``centres`` are encoded rows, transposed, or CSR parts. ``support``
    numbers them in X. Or it has ``vectors``, which are scaled already
linear
    ``intercept`` + ``weights`` times the scaled row
precomputed
    ``intercept`` + ``coef`` times the row's values at ``support``
levels
    ``offsets[i]`` if the row's key is ``keys[i]``, or else 0. The key is the code in the first of
    ``features`` plus 1, plus 2**26 times the same for a second feature
curves
    the sum of ``weights[i]`` times the two ramps numbered in ``factors[i]``; -1 is the constant 1.
    With x in ``features[j]``, ramp j is (x - ``starts[j]``) / (``ends[j]`` - ``starts[j]``),
    clipped to [0, 1], or ``gaps[j]`` if x is missing
sum
    the sum of its ``parts``
routed
    the value of one of its ``cells``, which are expansions. The kernel at ``shrink`` times the
    distance to the centres of ``pivots``, times ``components``, is a point. From node 0 go to
    ``children[node][point · normals[node] > cuts[node]]`` until that is -1 - the cell's number
within
    1 if the ``feature`` lies between ``lows[i]`` and ``highs[i]`` for some i, else -1
near
    ``radius`` minus the smallest distance D to a centre of its ``machine``
remembered
    ``values[i]`` if x equals ``rows[i]`` at the ``resolution``; else the value of its ``machine``

The RBF kernel is exp(-D / 2 ``sigma2``) between scaled rows: clipped to ``shape``, minus
``centre``, times ``factor``. For the learned kernel:

1. Encode each column that is not unused: a number as it is, a date as seconds since 1970, and a
   category as its place in ``categories``, or -1. Unless ``exact``, categories are in lower case. A
   missing number is NaN, and a missing category is "".
2. Levels. The columns ``basis.coded`` have ``levels`` each, of which the last stands for any code
   out of range. Levels are numbered across columns, and ``counts`` has the training rows of each.
3. Terms. With x in ``column``, z in ``partner`` and s in ``special``, ``part`` 0 to 8 is: x;
   whether x is the same as s at the term's ``resolution``, NaN included; the log of the level's
   count, plus 1 for a new row; the weekday, from 0 for Monday; the month, from 0; the hour, with
   fractions; x + s z; x / (|x| + s |z|); x z. NaN becomes ``fill``.
4. Distance. u is the broken line through a term's ``knots`` that climbs by the metric's ``rise``,
   flat outside them. The first terms also have a row (low, high, centre, factor) of ``standard``,
   and v = ``slope`` (clip(term) - centre) factor. D sums |u - u'| and (v - v')², and adds 2
   ``weight`` for each coded column, and then each ``crossed`` pair of them, in which the rows
   differ. k = (1 + D / ``alpha``)^-``alpha``.
5. Vectors hold every u, every v, each level's number, (a times the number of all levels + b) mod
   16,777,213 for crossed levels a and b, and then the weights. A level of -1 equals none.
"""

import os

from fbeta.errors import InputError
from fbeta.model.model import Model
from fbeta.model.storage import container, record
from fbeta.model.storage.upgrades import NEWEST, upgraded


def save(path: str | os.PathLike[str], model: Model) -> None:
    container.write(path, NEWEST, record.write(model), owner_only=not model.is_compact)


def load(path: str | os.PathLike[str]) -> Model:
    try:
        version, stored = container.read(path, NEWEST)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}): copy or train the model again") from None
    try:
        return record.read(upgraded(version, stored))
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        cause = error if type(error) is LookupError else f"it is damaged ({error!r:.200})"
        raise InputError(f"cannot load {path}: {cause}") from None
