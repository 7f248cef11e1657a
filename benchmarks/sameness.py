"""Whether real tables give one model from memory, a stream and Dask: python -m benchmarks.sameness --help."""

import argparse
import hashlib
from itertools import pairwise
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from distributed import Client, LocalCluster

from benchmarks.tables import real
from benchmarks.timing import print_header, print_row
from stagewise import GBMClassifier, GBMRegressor
from stagewise.model.file.envelope import pack
from stagewise.model.file.stored_model import model_to_stored

_ENDS = (0.0, 0.001, 0.4, 0.4, 0.55, 0.6, 0.93, 1.0)  # of uneven partitions, one of them empty


def _checksum(estimator: Any, X: Any) -> str:
    return hashlib.sha256(pack(model_to_stored(estimator.fit(X, "target")._model))).hexdigest()[:8]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=["adult", "ames", "diabetes_readmission", "rain_australia"])
    parser.add_argument("--defaults", action="store_true", help="the automatic recipe, in place of 15 sampled rounds")
    parser.add_argument("--workers", nargs="*", type=int, default=[1, 2, 3])
    given = parser.parse_args()
    settings = {} if given.defaults else {"n_estimators": 15, "subsample": 0.8, "early_stopping": True}
    cases = [
        (split.name, GBMClassifier if split.n_classes else GBMRegressor, split.X.assign(target=split.y))
        for split in real(given.data, 0)
        if split.name in given.tables
    ]
    found = {
        name: [
            _checksum(kind(**settings), frame),
            _checksum(kind(**settings, memory_budget=frame.size), ds.dataset(pa.Table.from_pandas(frame, None, False))),
        ]
        for name, kind, frame in cases
    }
    for n_workers in given.workers:
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster) as client:
            for name, kind, frame in cases:
                ends = (np.array(_ENDS) * len(frame)).astype(int)
                parts = client.scatter([frame[start:stop] for start, stop in pairwise(ends)], hash=False)
                found[name].append(_checksum(kind(**settings), dd.from_delayed(parts, frame[:0])))
    print_header("The model's checksum", "memory", "stream", *(f"{n} workers" for n in given.workers), "same")
    for name, checksums in found.items():
        print_row(name, *checksums, "yes" if len(set(checksums)) == 1 else "NO")


if __name__ == "__main__":
    main()
