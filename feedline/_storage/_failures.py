"""The one place where a store's errors become Feedline's."""

import contextlib
import traceback
from collections.abc import Iterator

import fsspec

from feedline._support.secrets import redact
from feedline.errors import ConfigError, FeedlineError, StorageError

_CLIENT_LIBRARIES = {"adlfs", "aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "s3fs"}


def is_failing_storage(error: BaseException) -> bool:
    """Whether a disk or a server failed, as opposed to giving bytes that make no sense."""
    if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
        return True  # Arrow reports bad bytes as a bare `OSError`.
    return _comes_from_a_store(error)


@contextlib.contextmanager
def translate_errors(action: str, where: object, *, missing_is_failure: bool) -> Iterator[None]:
    """Turn a store's failure into a `StorageError` that says what could not be done where, and shows no secret."""
    try:
        yield
    except FeedlineError:
        raise
    except Exception as error:
        if isinstance(error, FileNotFoundError) and not missing_is_failure:
            raise
        reason = redact(str(error)) or type(error).__name__
        # A store's client is made at the first request.
        if isinstance(error, TypeError) and "unexpected keyword" in reason and _comes_from_a_store(error):
            raise ConfigError(f"Cannot {action} {where} with these storage_options: {reason}") from None
        # Any other `TypeError` is the caller's.
        if isinstance(error, TypeError) or not (isinstance(error, OSError) or _comes_from_a_store(error)):
            raise
        raise StorageError(f"Cannot {action} {where}: {reason}") from None


def _comes_from_a_store(error: BaseException) -> bool:
    """Clients raise classes of their own, and even `ValueError`, so this goes by where the error was raised."""
    if isinstance(error, NotImplementedError | MemoryError | FeedlineError) or not isinstance(error, Exception):
        return False
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    return type(error).__module__.partition(".")[0] in _CLIENT_LIBRARIES or any(map(_is_remote, owners))


def _is_remote(owner: object) -> bool:
    if isinstance(owner, fsspec.spec.AbstractBufferedFile):
        # A reader's own errors, such as a seek before the start, come from bad bytes.
        return owner.mode != "rb"
    return isinstance(owner, fsspec.AbstractFileSystem) and not getattr(owner, "local_file", False)
