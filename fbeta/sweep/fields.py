"""Settings of a parameter's own, such as "optimizer.epsilon" or "start.C"."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC
from fbeta.model.config import Config
from fbeta.model.storage.objects import settings_of
from fbeta.runtime.checks import listing, one_of
from fbeta.training.settle import settle


def with_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """The estimator's parameters, with each dotted name applied to the object that it is of."""
    params = {name: value for name, value in given.items() if "." not in name}
    for dotted in (name for name in given if "." in name):
        owner, _, name = dotted.partition(".")
        if owner == "start":
            params[owner] = {**(params.get(owner) or {}), name: given[dotted]}
            continue
        method = settle(Config.of(FBetaSVC().set_params(**params)))
        parts: dict[str, Any] = {
            "kernel": method.recipe.kernel,
            "criterion": method.strategy.criterion,
            "optimizer": method.strategy.optimizer,
            "solver": method.solver,
            "plan": method.plan,
        }
        part = parts[one_of("parameter with settings", owner, [*parts, "start"])]
        if name not in (known := settings_of(part)):
            raise InputError(
                f"{name} must be left out, since it is no setting of this {owner}, which has "
                f"{listing(known) or 'none'}"
            )
        params[owner] = replace(part, **{name: given[dotted]})
    return params
