"""From a command's flags to the model that it fits, and the data for that model."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fbeta.cli.files import read_options
from fbeta.cli.flags import FIELDS, PARAMETERS, SWITCHES, flag_of
from fbeta.errors import InputError
from fbeta.estimator import FBetaSVC, load
from fbeta.io import Data, read_data, targets
from fbeta.io.columns import find
from fbeta.io.files import name_of
from fbeta.model.config import Config
from fbeta.runtime.checks import listing
from fbeta.sweep.job import apply_dotted_settings
from fbeta.training.settle import PAPERS, settle


def new_model(args: Namespace) -> FBetaSVC:
    """Build the estimator from the flags, except for those that refer to the data."""
    given = vars(args)
    params = {k: given[k] for k in (*PARAMETERS, *SWITCHES, "probability", "n_jobs") if k in given}
    if "start" in given:
        params["start"] = dict(zip(("C", "sigma"), args.start, strict=True))
    if given.get("compact") and params.setdefault("keep_rows", False):
        raise InputError("--compact keeps no rows, and --keep-rows does: drop one")
    if "kernel" not in given and given.keys() & {*PAPERS, *FIELDS}:
        params["reuse_solutions"] = True  # So that even --solver auto selects the paper's SVM.
    params |= {f"{owner}.{k}": given[k] for k, (owner, *_) in FIELDS.items() if k in given}
    return FBetaSVC(
        **apply_dotted_settings(params), random_state=args.seed, verbose=sys.stderr.isatty()
    )


def monotone_of(args: Namespace, names: Sequence[str]) -> Any:
    """Build the estimator's ``monotone``, for a file whose columns have these names."""
    up, down = (
        [names[index] for index in find(vars(args).get(flag), names, name_of(args.data))]
        for flag in ("increasing", "decreasing")
    )
    if both := set(up) & set(down):
        raise InputError(f"{listing(both)} cannot be both increasing and decreasing: drop one")
    return dict.fromkeys(up, 1) | dict.fromkeys(down, -1) or None


def model_and_data(args: Namespace, carry: Any = None) -> tuple[FBetaSVC, Data]:
    """Build the model to fit, or load that of ``--like``, and read the data for it."""
    if vars(args).get("like"):
        return _saved_model_and_data(args, carry)
    model, file = new_model(args), name_of(args.data)
    settle(Config.of(model))  # Refuse bad settings before a large file is read.
    # LIBSVM's precomputed format numbers the rows under index 0.
    implied: dict[str, Any] = {"index_base": 1} if model.kernel == "precomputed" else {}
    data = read_data(args.data, carry=carry, **implied | read_options(args))
    model.pos_label = targets.require_classes(data.X, data.y, args.positive, file)
    model.monotone = monotone_of(args, data.X.origin.columns or getattr(data.X, "names", ()))
    if not args.label:
        targets.warn_if_unlike_labels(data.X, data.y, file)
    return model, data


def _saved_model_and_data(args: Namespace, carry: Any) -> tuple[FBetaSVC, Data]:
    settings = {*PARAMETERS, *SWITCHES, *FIELDS, "increasing", "decreasing", "probability", "start"}
    others = ("compact", "positive", "ignore", "categorical", "numeric", "text")
    if given := vars(args).keys() & settings | {name for name in others if vars(args).get(name)}:
        raise InputError(f"--like keeps the model's settings: drop {flag_of(min(given))}")
    model = load(args.like).set_params(verbose=sys.stderr.isatty())
    model.n_jobs = vars(args).get("n_jobs", model.n_jobs)
    # A refit also looks at the columns that are not features, such as people's ids.
    layout = model.layout_
    unused = set(layout.features) - layout.numbers - layout.categories
    layout = replace(layout, exact=layout.exact | unused)
    data = read_data(args.data, like=layout, carry=carry, **read_options(args))
    return model, replace(data, y=targets.match_labels(data.y, model.classes_))
