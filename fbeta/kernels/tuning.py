"""Every number that shapes the learned kernel. docs/method.md has the formulas."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The terms.
    #: Of a term's curve. Model files hold this many.
    pieces: int = 24
    #: The share of the rows that lies beyond each end of a curve.
    tail: float = 0.002
    #: A piece starts with a rise of its share of the rows to this power, times that of its length.
    rank_power: float = 0.6
    #: A term's spread counts as at least its range over this, or a rare flag would outweigh all.
    widest: float = 8.0
    widest_smooth: float = 12.0
    #: A category with more levels also gets a term for the log of its level's count.
    many_levels: int = 10
    #: A value is a stand-in if it has this share of the rows, and so many times the third most.
    stand_in_share: float = 0.04
    stand_in_lead: float = 5.0
    #: A stand-in or a missing value in fewer rows says nothing.
    fewest_special: int = 3

    # The parameters.
    few_rows: float = 600
    many_rows: float = 1500
    smooth_share: tuple[float, float] = (0.7, 0.3)
    term_pull: tuple[float, float] = (1.5, 0.6)
    piece_pull: tuple[float, float] = (6.0, 2.0)
    smooth_pull: tuple[float, float] = (0.75, 0.6)
    #: Of C, alpha and the factors that all terms share.
    shared_pace: float = 0.7
    #: How far each log may move. Within these the kernel matrix stays definite in float32.
    reach: float = 10.0
    alpha_reach: float = 3.0
    C_reach: float = 5.0
    #: A positive row's slack costs (negatives / positives) to this power.
    cost_power: float = 1 / 3
    #: C for all rows is that of a batch times (rows / batch)^power, up to a limit.
    growth_power: float = 0.35
    most_growth: float = 2.0
    large_C: float = 0.6
    few_C: float = 0.8
    #: If the loss is flat at the start, the kernel is narrowed by this factor, up to so often.
    narrowing: float = 3.0
    narrowings: int = 3

    # The batches.
    #: They are drawn from at most so many rows, from which the quantiles come too.
    pool_rows: int = 40_000
    #: They grow between these sizes, since small ones are enough while the kernel is far off.
    first_rows: int = 320
    batch_rows: int = 1024
    #: A batch holds no more of the rows, or of the rarer class, or it would follow their noise.
    batch_share: float = 0.8
    batch_rare_share: float = 0.9
    #: The rarer class has at least this share of a batch.
    rare_share: float = 0.25
    #: Until this step the decision values are too rough to tell which rows are hard.
    even_steps: int = 11
    #: Then a common row's chance is expit(-hardness * margin) + floor.
    hardness: float = 2.5
    chance_floor: float = 0.03

    # The search.
    #: It takes at most steps * rows^power steps, and averages this last share of them.
    steps: float = 10.0
    steps_power: float = 0.3
    old_steps: bool = True
    averaged: float = 0.3
    gain_rows: float = 5000
    #: It runs without each of so many folds, unless the rarer class has plenty of cases.
    folds: int = 4
    plenty: int = 500
    plenty_a_column: int = 15
    #: The rows on which the folds' kernels are compared.
    probe_rows: int = 1200

    # Adam.
    learning_rate: float = 0.15
    #: The decay of the first and second moments.
    momentum: float = 0.8
    memory: float = 0.95
    #: So much of a second moment is its parameter's mean, which keeps idle coordinates still.
    shared_moment: float = 0.7
    #: It stops when a stretch of steps gains less in log loss.
    least_gain: float = 0.0005
    stretch: int = 0

    def by_size(self, rows: int, ends: tuple[float, float]) -> float:
        import numpy as np

        return float(np.interp(rows, (self.few_rows, self.many_rows), ends))


TUNING = Tuning()
