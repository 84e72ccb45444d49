"""The data sets of the benchmarks, from the folder `KERNAX_DATA`."""

import os
from pathlib import Path

import numpy as np

from benchmarks.harness import Unavailable


def load(name):
    folder = Path(os.environ.get("KERNAX_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / f"{name}.npz").exists():
        raise Unavailable(f"no {name}.npz in {folder}: point KERNAX_DATA at the data sets")
    return dict(np.load(folder / f"{name}.npz"))


def standardized(train, *others):
    """float32 features with the training rows' mean at 0 and their deviation at 1."""
    mean, deviation = train.mean(0, dtype=float), train.std(0, dtype=float)
    return [((x - mean) / np.where(deviation, deviation, 1)).astype("f") for x in (train, *others)]


def range_scaled(train, *others):
    """float32 features with the training rows between -1 and 1."""
    low, high = train.min(0).astype(float), train.max(0).astype(float)
    return [(2 * (x - low) / (high - low) - 1).astype("f") for x in (train, *others)]
