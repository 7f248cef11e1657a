"""Writing a file so that a reader, a kill or a full disk never meets half of it."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file, or the one that it links to, keeping its permissions."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # renaming would destroy a device or a pipe
        raise OSError(f"{os.fspath(path)!r} is not a regular file.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(OSError):  # there is no old file, or this file system has no modes
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # name the file, not its draft
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
