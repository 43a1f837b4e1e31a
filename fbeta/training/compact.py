"""A model that keeps rows, trained again as one that does not."""

from dataclasses import replace

from fbeta.data.given import Given
from fbeta.kernels.recipes import Fitted
from fbeta.predict.model import Model
from fbeta.predict.recut import with_rules
from fbeta.training.refit import problems_like, require_same_units, require_trained_on
from fbeta.training.train import train


def compact(model: Model, given: Given) -> Model:
    """``given`` is the model's training data. Its rules are applied again."""
    if model.is_compact:
        return model
    problems = problems_like(model, given, model.reader)
    require_trained_on(model, problems)
    require_same_units(model, problems.data)
    kernel = model.config.kernel
    kernel = kernel.kernel if isinstance(kernel, Fitted) else kernel  # Its metric shows rows too.
    small = train(replace(model.config, kernel=kernel, keep_rows=False), given)
    return (
        small
        if small.rules == model.rules
        else small.with_fits(lambda fit: with_rules(fit, model.rules))
    )
