"""Seeded series of nights with 1 % noise, for the tests and the benchmark."""

import numpy as np

from tracefleet.answers.history import steps

NOISES = ("plain", "outliers", "correlated")


def series(chance, noise, nights=200, step=0.0, at=0):
    """Outliers are 5 % of the nights, 10 to 40 % high; the correlation at lag 1 is 0.5."""
    errors = chance.normal(0, 0.01, nights)
    if noise == "correlated":
        for night in range(1, nights):
            errors[night] = 0.5 * errors[night - 1] + 0.75**0.5 * errors[night]
    values = 100 * (1 + errors)
    values[at:] *= 1 + step
    if noise == "outliers":
        values *= np.where(chance.random(nights) < 0.05, chance.uniform(1.1, 1.4, nights), 1)
    return values


def detect(values):
    values = np.asarray(values, float)
    return steps.fit(np.log(values) if (values > 0).all() else values).steps
