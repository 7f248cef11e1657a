"""Handing work to Dask, and taking it back."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker


@dataclass(frozen=True)
class Sealed:
    """Dask looks inside lists, tuples and dicts, for keys to replace and for parts to serialise one by one."""

    content: Any


def current_client() -> Client:
    from distributed import get_client

    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "X is a Dask collection, but there is no client. Start one first: distributed.Client() on this machine, "
            "or distributed.Client(ADDRESS)."
        ) from None
    if client.asynchronous:
        raise ValueError("fit waits for its results, so it needs a Client with asynchronous=False.")
    return client


@contextlib.contextmanager
def releasing() -> Iterator[list[Future]]:
    """A list for our own futures, which end with the block: a traceback would keep them, and the workers' memory."""
    futures: list[Future] = []
    try:
        yield futures
    finally:
        for future in futures:
            future.release()


@contextlib.contextmanager
def explaining_losses() -> Iterator[None]:
    try:
        yield
    except CancelledError as error:
        raise RuntimeError(
            "Dask lost a part of the input and cannot compute it again, as when scattered data was on a worker that "
            f"died. Build the collection from files or functions instead. Dask says: {error}"
        ) from error
    except KilledWorker as error:
        raise RuntimeError(f"Workers keep dying on this input; they may have too little memory. {error}") from error
