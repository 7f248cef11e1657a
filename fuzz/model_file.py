"""Fuzz the model loader: `python fuzz/model_file.py --seed 1 --seconds 600`.

A mutated file must be refused with `ModelFileError`, or else load, predict with every index checked, and
survive saving again. Anything else ends the run; `--seed S --first N --cases 1` repeats case N alone.
"""

import argparse
import collections
import contextlib
import faulthandler
import hashlib
import itertools
import os
import random
import time
import tracemalloc
import warnings
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"  # read when Numba is imported

import numpy as np

from stagewise import ModelFileError
from stagewise.estimators.saving import from_bytes, to_document
from stagewise.model.file.envelope import pack, unpack

SEEDS = sorted((Path(__file__).parent.parent / "tests" / "saved_models").glob("**/*.sgw"))
HANG_SECONDS, MOST_BYTES = 20, 1 << 26
ROW_COUNTS = [1, 8, 20, 310]
INTEGERS = [0, 1, 2, 7, 16, 17, 127, 128, 253, 254, 255, 256, 65535, 65536, 2**31 - 1, 2**31, 2**32, 2**63, 2**64 - 1]
FLOATS = [0.0, -0.0, 0.5, -1.0, 5e-324, 1e308, -1e308, np.inf, -np.inf, np.nan]
DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i8", "f2", "f4", "f8", "S3", "U1", "M8[ns]", "m8[s]"]
WORDS = ["", "auto", "number", "category", "datetime", "time", "duration", "empty", "text", "log_loss", "KFold"]
WORDS += ["GBMRegressor", "GBMClassifier", "squared_error", "predict", "n_jobs", "validation_score", "\ud800"]
TAGS = ["float", "bytes", "scalar", "tuple", "set", "dict", "objects", "strings", "loss", "splitter", "not_saved"]


def places(node):
    """Every (container, key) of a document; of a long list, only the ends."""
    keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
    for key in keys if isinstance(node, dict) or len(keys) < 8 else [keys[0], keys[-1]]:
        yield node, key
        yield from places(node[key])


def any_value(rng, depth=0):
    simple = [None, True, False, -1, 10**400, 1e308, 2.5, rng.choice(INTEGERS), rng.choice(WORDS), [], {}]
    if depth > 2 or rng.random() < 0.6:
        return rng.choice(simple)
    items = [any_value(rng, depth + 1) for _ in range(rng.randrange(1, 4))]
    return rng.choice([items, {rng.choice(TAGS): items}, {rng.choice(TAGS): items[0]}, np.ones(3, rng.choice(DTYPES))])


def mutate_array(array, rng):
    choice = rng.random()
    with contextlib.suppress(ValueError, TypeError, OverflowError, IndexError):
        if choice < 0.1:
            return array.astype(rng.choice(DTYPES))
        if choice < 0.2:
            return np.resize(array, max(len(array) + rng.choice([-1, 1, -len(array), len(array)]), 0))
        first, second = rng.randrange(len(array)), rng.randrange(len(array))
        array = array.astype(np.uint64 if array.dtype.kind == "u" else array.dtype)
        if choice < 0.35:
            array[[first, second]] = array[[second, first]]
        elif choice < 0.55:  # keeps the total, on which other lengths depend
            array[first], array[second] = array[first] + 1, array[second] - 1
        else:
            near = [array[first] + 1, array.max() + 1, array.max(), first]
            where = first if choice < 0.95 else slice(None)
            array[where] = rng.choice(near + (FLOATS if array.dtype.kind == "f" else INTEGERS))
    return array


def mutate_field(document, rng):
    everywhere = list(places(document))
    arrays = [(node, key) for node, key in everywhere if isinstance(node[key], np.ndarray)]
    node, key = rng.choice(arrays if arrays and rng.random() < 0.5 else everywhere)
    choice = rng.random()
    if isinstance(node[key], np.ndarray) and choice < 0.9:
        node[key] = mutate_array(node[key], rng)
    elif choice < 0.1:
        del node[key]
    elif choice < 0.3:
        other, other_key = rng.choice(everywhere)
        node[key] = unpack(pack(other[other_key]))
    elif choice < 0.4 and isinstance(node, list):
        node.insert(key, unpack(pack(node[key])))
    elif choice < 0.4:
        node[rng.choice(WORDS)] = any_value(rng)
    elif choice < 0.7 and type(node[key]) in (int, str):
        node[key] = rng.choice(WORDS if type(node[key]) is str else [node[key] - 1, node[key] + 1, *INTEGERS])
    else:
        node[key] = any_value(rng)


def regrow(document, rng):
    """Replace the bins and trees with random ones at or just beyond the format's bounds, whose lengths agree."""
    draw, model = np.random.default_rng(rng.getrandbits(32)), document["model"]
    bins, [member] = model["bins"], model["members"]

    def up_to(highest):
        highest = np.asarray(highest, np.int64) + (rng.random() < 0.05)
        return np.where(draw.random(highest.shape) < 0.3, highest, draw.integers(highest + 1)).astype(np.uint64)

    bins["n_edges"] = up_to(draw.choice([0, 15, 16, 17, 240, 254], len(bins["n_edges"])))
    bins["edges"] = np.concatenate([np.sort(draw.normal(size=count)) for count in bins["n_edges"]])
    n_levels = [len(each["labels"]) + 2 for each in model["schema"]["columns"] if each["kind"] == "category"]
    tables = [up_to(np.full(count, rng.choice([1, count]))) for count in n_levels]
    bins["level_codes"] = np.concatenate([np.empty(0, np.uint64), *tables])
    is_category = [each["kind"] == "category" for each in model["schema"]["columns"]]
    is_category = np.pad(is_category, (0, len(tables) + len(bins["n_edges"]) - len(is_category)))  # derived features
    model.pop("blend", None)
    highest = np.empty(len(is_category), np.int64)
    highest[is_category], highest[~is_category] = [table.max() for table in tables], bins["n_edges"]

    n_outputs = len(member["init"])
    width = rng.choice([1, n_outputs])
    n_splits = up_to(draw.choice([0, 3, 30, 255, 256, 700], n_outputs // width * rng.randrange(1, 6))).astype(int)
    features, n_leaves = draw.integers(len(highest), size=n_splits.sum()), n_splits.sum() + len(n_splits)
    sizes = is_category[features] * np.minimum(draw.integers(1, 40, len(features)), highest[features] + 1)
    member["trees"] = {
        "outputs_per_tree": width,
        "n_splits": n_splits.astype(np.uint64),
        "leaf": up_to(np.concatenate([np.arange(count) for count in n_splits])),
        "feature": features.astype(np.uint64),
        "cut": up_to(highest[features]),
        "n_levels": sizes.astype(np.uint64),
        "zero_left": up_to(np.ones(len(features))),
        "gain": draw.random(len(features)),
        "levels": up_to(np.repeat(highest[features], sizes)),
        "values": draw.normal(size=n_leaves * width),
        "leaf_rows": np.ones(n_leaves, np.uint8),
    }
    document["history"] = {}


def mutate_bytes(content, rng):
    start = rng.randrange(len(content) if rng.random() < 0.9 else 24)
    stop = start + rng.choice([0, 1, 1, 1, 2, 8, 100, len(content)])
    return (
        content[:start] + rng.choice([b"", rng.randbytes(min(stop - start, 100)), b"9", b"[" * 5000]) + content[stop:]
    )


def mutate(content, rng):
    """The kind of mutation, and its result."""
    kind = rng.choices(["bytes", "bytes, resealed", "fields", "trees"], [1, 3, 12, 2])[0]
    if kind == "bytes":
        return kind, mutate_bytes(content, rng)
    if kind == "bytes, resealed":
        body = mutate_bytes(content[:-32], rng)
        return kind, body + hashlib.sha256(body).digest()
    document = unpack(content)
    if kind == "trees":
        regrow(document, rng)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for _ in range(rng.choice([0, 0, 1] if kind == "trees" else [1, 1, 1, 2, 4])):
            mutate_field(document, rng)
    return kind, pack(document)


def exercise(estimator, n_rows):
    """Predict by walking and by replaying, on every level and both ends of every number."""
    cells = [
        [None, *column.labels] if column.is_category else [None, -np.inf, np.inf, 0.3, -1.0, 2**60 + 7]
        for column in estimator.schema_
    ]
    cells = [
        each if column.kind in ("category", "number") else [None]
        for each, column in zip(cells, estimator.schema_, strict=True)
    ]
    for _, position in estimator.schema_.roles:  # an offset or an exposure may have no gaps
        if estimator.schema_[position].kind == "number":
            cells[position] = [1.5]
    rows = [[each[row % len(each)] for each in cells] for row in range(n_rows)]
    try:
        estimator.schema_.read(rows)
    except ValueError:  # a mutated schema may refuse its own labels, as being of another kind
        rows = [[None] * len(cells)] * len(rows)
    predictions = estimator.predict(rows)
    assert np.array_equal(predictions, list(estimator.staged_predict(rows))[-1])
    assert len(estimator.apply(rows)) == len(rows)
    assert np.isfinite(estimator.feature_importances_).all()
    if hasattr(estimator, "predict_proba") and predictions.ndim == 1:
        assert np.allclose(estimator.predict_proba(rows).sum(axis=1), 1)
    assert np.array_equal(from_bytes(pack(to_document(estimator))).predict(rows), predictions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int)
    options = parser.parse_args()
    seeds, totals, end = (
        [path.read_bytes() for path in SEEDS],
        collections.Counter(),
        time.monotonic() + options.seconds,
    )
    faulthandler.enable()
    for content in seeds:  # compiles the predictor, whose memory is not the loader's
        for rows in ROW_COUNTS:
            exercise(from_bytes(content), rows)
    warnings.simplefilter("error")
    tracemalloc.start()
    for case in itertools.islice(itertools.count(options.first), options.cases):
        if time.monotonic() > end:
            break
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        rng = random.Random(f"{options.seed} {case}")
        try:
            kind, content = mutate(rng.choice(seeds), rng)
            try:
                estimator = from_bytes(content)
            except ModelFileError:
                totals[f"{kind}: refused"] += 1
            else:
                assert kind != "bytes" or content in seeds, "an altered file loaded"
                exercise(estimator, rng.choice(ROW_COUNTS))
                totals[f"{kind}: loaded"] += 1
            assert tracemalloc.get_traced_memory()[1] < MOST_BYTES, "runaway allocation"
        except BaseException as error:
            error.add_note(f"Repeat with --seed {options.seed} --first {case} --cases 1")
            raise
    print(f"{totals.total()} cases;", "; ".join(f"{name} {count}" for name, count in sorted(totals.items())))


if __name__ == "__main__":
    main()
