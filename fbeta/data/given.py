"""The caller's data, before anything is known of them."""

from typing import Any, NamedTuple


class Given(NamedTuple):
    """The arguments of ``fit``, as they came."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None
    times: Any = None
