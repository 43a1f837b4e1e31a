"""Every number that shapes the search for a metric. docs/method.md has the formulas."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SearchTuning:
    # Growing the metric.
    #: It grows after this share of the steps, by what it misses on so many rows.
    scouting: float = 0.2
    paired_rows: int = 8000

    # The second metric. It starts so much narrower, and takes these steps on cells of this size.
    local_stretch: float = 8.0
    local_steps: int = 80
    local_rows: int = 600

    # C and the start.
    #: How far its log may move.
    C_reach: float = 5.0
    #: C for all rows is that of a batch times (rows / batch) to this power.
    growth_power: float = 0.3
    most_growth: float = 2.0
    #: If the loss is flat at the start, the kernel is narrowed by this factor, up to so often.
    narrowing: float = 3.0
    narrowings: int = 3
    #: With far more columns than rows, it starts so much wider and smoother.
    widening: float = 10.0

    # The batches.
    #: They are drawn from at most so many rows.
    pool_rows: int = 40_000
    #: They grow between these sizes, since small ones are enough while the kernel is far off.
    first_rows: int = 256
    batch_rows: int = 704
    #: They shrink in proportion if the SVM has fewer degrees of freedom, or would have more
    #: support vectors than so many for each rare row; but to no less than this share.
    shrinking: float = 0.14
    vectors_a_rare_row: float = 4.0
    least_share: float = 0.5
    #: Nor to less than the pool's rows over so many.
    large_rows: int = 50_000
    #: A batch holds no more of the rows, or of the rarer class, or it would follow their noise.
    batch_share: float = 0.8
    #: The rarer class has at least this share of a batch.
    rare_share: float = 0.25
    #: A common row's chance is expit(-hardness * margin).
    hardness: float = 2.5

    # The search.
    #: It takes at most steps * rows^power steps, and averages this last share of them.
    steps: float = 6.5
    steps_power: float = 0.3
    #: A second fit goes on from the first for this share of them.
    further_steps: float = 0.35
    #: The steps also grow with this power of the number of classes.
    classes_power: float = 0.5
    averaged: float = 0.3
    #: It runs without each of so many folds, unless the rarer class has plenty of cases.
    folds: int = 3
    plenty: int = 500
    plenty_a_column: int = 15

    # Adam.
    learning_rate: float = 0.2
    #: The decay of the first and second moments.
    momentum: float = 0.8
    memory: float = 0.95
    #: It stops when a stretch of steps gains less in log loss; sooner for a first metric, which
    #: does not start on a plateau.
    least_gain: float = 0.0003
    least_first_gain: float = 0.002
    stretch: int = 10


SEARCH = SearchTuning()
