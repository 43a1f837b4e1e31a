"""Every number that shapes the learned kernel. docs/method.md has the formulas."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The terms.
    #: Of a term's curve. Model files hold this many.
    pieces: int = 24
    #: The share of the rows that lies beyond each end of a curve.
    tail: float = 0.002
    #: A term's spread counts as at least its range over this, or a rare flag would outweigh all.
    widest: float = 8.0
    #: A category with more levels also gets a term for the log of its level's count.
    many_levels: int = 10
    #: A value is a stand-in if it has so many times the rows of the third commonest.
    stand_in_lead: float = 5.0

    # Terms of two columns.
    #: They are sought after this share of the steps, among so many of the most relevant columns.
    scouting: float = 0.2
    paired_columns: int = 14
    #: Spreads within this factor are taken for the same unit.
    like_spread: float = 5.0
    #: So many are added, if each gains this much in twice the log-likelihood.
    most_pairs: int = 6
    pair_gain: float = 9.0
    #: They are judged on so many rows.
    paired_rows: int = 8000

    # The second metric. It starts so much narrower, and takes these steps on cells of this size.
    local_stretch: float = 8.0
    local_steps: int = 80
    local_rows: int = 600

    # The parameters.
    #: The smooth terms' share of a typical distance at the start.
    smooth_share: float = 0.6
    #: A term's pull is pull / rows^power, and a piece's is so many times that.
    pull: float = 85.0
    pull_power: float = 2 / 3
    piece_pull: float = 4.0
    #: Of C, alpha and the factors that all terms share.
    shared_pace: float = 0.7
    #: How far each log may move. Within these the kernel matrix stays definite in float32.
    reach: float = 10.0
    alpha_reach: float = 3.0
    C_reach: float = 5.0
    #: A positive row's slack costs (negatives / positives) to this power.
    cost_power: float = 1 / 3
    #: C for all rows is that of a batch times (rows / batch) to this power.
    growth_power: float = 0.3
    most_growth: float = 2.0
    #: If the loss is flat at the start, the kernel is narrowed by this factor, up to so often.
    narrowing: float = 3.0
    narrowings: int = 3
    #: The wide start is so much wider and smoother, with so much more C.
    widening: float = 10.0

    # The batches.
    #: They are drawn from at most so many rows, from which the quantiles come too.
    pool_rows: int = 40_000
    #: They grow between these sizes, since small ones are enough while the kernel is far off.
    first_rows: int = 320
    batch_rows: int = 1024
    #: They shrink in proportion if the SVM has less freedom, or would have more support vectors
    #: than so many for each rare row; but to no less than this share.
    shrinking: float = 0.14
    vectors_a_rare_row: float = 4.0
    least_share: float = 0.3
    #: A batch holds no more of the rows, or of the rarer class, or it would follow their noise.
    batch_share: float = 0.8
    #: The rarer class has at least this share of a batch.
    rare_share: float = 0.25
    #: A common row's chance is expit(-hardness * margin) + floor.
    hardness: float = 2.5
    chance_floor: float = 0.03

    # The search.
    #: It takes at most steps * rows^power steps, and averages this last share of them.
    steps: float = 10.0
    steps_power: float = 0.3
    #: The steps also grow with this power of the number of classes.
    classes_power: float = 0.5
    averaged: float = 0.3
    #: It runs without each of so many folds, unless the rarer class has plenty of cases.
    folds: int = 4
    plenty: int = 500
    plenty_a_column: int = 15
    #: The rows on which the folds' kernels are compared.
    probe_rows: int = 900

    # Adam.
    learning_rate: float = 0.15
    #: The decay of the first and second moments.
    momentum: float = 0.8
    memory: float = 0.95
    #: So much of a second moment is its parameter's mean, which keeps idle coordinates still.
    shared_moment: float = 0.7
    #: It stops when a stretch of steps gains less in log loss.
    least_gain: float = 0.0005
    stretch: int = 16


TUNING = Tuning()
