"""scikit-learn's conventions for an estimator, without depending on scikit-learn.

It is imported only in methods that only it calls, or after the caller has loaded it.
"""

import inspect
import sys
from functools import cache
from typing import Any, Self

from fbeta.errors import DataNotice, InputError, NotFittedError
from fbeta.runtime.checks import listing

_METADATA = {"fit": ("sample_weight", "groups", "times"), "score": ("sample_weight",)}


def not_fitted() -> Exception:
    """fbeta's `NotFittedError`, which also subclasses scikit-learn's if that is loaded."""
    kind: type[Exception] = NotFittedError
    if theirs := sys.modules.get("sklearn.exceptions"):
        members = {"__reduce__": lambda error: (not_fitted, ())}
        kind = type("NotFittedError", (NotFittedError, theirs.NotFittedError), members)
    return kind("this FBetaSVC is not fitted yet: call fit first")


def column_vector_warning() -> Warning:
    theirs = sys.modules.get("sklearn.exceptions")
    kind = theirs.DataConversionWarning if theirs else DataNotice
    return kind("A column-vector y was passed when a 1d array was expected: use y.ravel()")


class Classifier:
    """Parameters, tags and metadata routing."""

    _estimator_type = "classifier"

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, Any]:
        return {name: param.default for name, param in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **params: Any) -> Self:
        """Change parameters, for the next ``fit``."""
        if unknown := set(params) - set(self._defaults()):
            raise InputError(
                f"Invalid parameter {listing(unknown)}: use {listing(self._defaults(), 30)}"
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        params, defaults = self.get_params(), self._defaults()
        changed = [f"{k}={v!r}" for k, v in params.items() if repr(v) != repr(defaults[k])]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _inputs(self) -> dict[str, bool]:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(multi_label=True),
            input_tags=InputTags(**self._inputs()),
        )

    def get_metadata_routing(self) -> Any:
        """What scikit-learn's routers should pass to ``fit`` and ``score``."""
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method, names in _METADATA.items():
            for name in names:
                # Decline groups by default, since they are usually meant for a splitter.
                alias = False if name == "groups" else None
                getattr(request, method).add_request(param=name, alias=alias)
        return request

    def _request(self, method: str, wishes: dict[str, Any]) -> Self:
        from sklearn import get_config

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "This method is only available when metadata routing is enabled, or the request "
                "would be ignored: call sklearn.set_config(enable_metadata_routing=True) first"
            )
        if unknown := set(wishes) - set(_METADATA[method]):
            raise TypeError(f"{method} takes {listing(_METADATA[method])}, not {listing(unknown)}")
        request = self.get_metadata_routing()
        for name, alias in wishes.items():
            getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request: Any = request  # clone() copies the attribute of this name.
        return self

    def set_fit_request(self, **wishes: bool | str | None) -> Self:
        """Ask scikit-learn's routers for ``sample_weight``, ``groups`` or ``times``."""
        return self._request("fit", wishes)

    def set_score_request(self, **wishes: bool | str | None) -> Self:
        """Ask scikit-learn's routers for ``sample_weight``."""
        return self._request("score", wishes)
