"""The kernels and metrics that a record's machines share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbeta.kernels.base import Kernel
from fbeta.kernels.metrics import BaseMetric
from fbeta.model.storage import metrics, objects
from fbeta.runtime.records import array, expect, finite


def read_theta(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: array(value, "f", *value.shape) if isinstance(value, np.ndarray) else finite(value)
        for name, value in record.items()
    }


class SharedParts:
    """A `Shelf`. ``records`` are those of the metrics, which a machine names by their place.

    If they are to be ``pickled``, they may hold the caller's own objects.
    """

    def __init__(self, features: int, records: list[Any], pickled: bool = False) -> None:
        self.features, self.records, self.pickled = features, records, pickled
        self.metrics: dict[int, BaseMetric] = {}

    def put(self, kernel: Kernel, metric: BaseMetric, theta: dict[str, Any]) -> dict[str, Any]:
        place = next((k for k, known in self.metrics.items() if known is metric), len(self.records))
        if place == len(self.records):
            self.records.append(metrics.record_of(metric, kernel, self.pickled))
            self.metrics[place] = metric
        described = objects.describe("kernel", kernel, self.pickled)
        return {"kernel": described, "metric": place, "theta": dict(theta)}

    def get(self, record: Mapping[str, Any]) -> tuple[Kernel, BaseMetric, dict[str, Any]]:
        kernel, place = objects.restore("kernel", record["kernel"]), record["metric"]
        expect(type(place) is int and place >= 0, "metrics")
        if place not in self.metrics:
            self.metrics[place] = metrics.read(self.records[place], kernel, self.features)
        theta = read_theta(record["theta"])
        for param in kernel.parameters(1.0):
            expect(np.shape(theta[param.name]) == np.shape(param.unit), "parameters")
        expect(all(finite(theta.get(k, 1)) > 0 for k in ("C", "sigma2", "alpha")), "parameters")
        return kernel, self.metrics[place], theta
