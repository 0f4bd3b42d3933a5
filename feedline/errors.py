"""The errors that a user can mend. The command line prints these as one message, without a traceback."""

__all__ = [
    "CacheError",
    "ClusterError",
    "ConfigError",
    "DataError",
    "FeedlineError",
    "FeedlineWarning",
    "MissingExtraError",
    "SourceNotFoundError",
    "StorageError",
    "TrainingError",
]


class FeedlineError(Exception):
    """Something that the user can mend; the message says what."""

    def __reduce__(self) -> tuple[object, ...]:
        # Dask's workers rebuild an exception that lacks this in a way that fails for one with two built-in bases.
        return type(self), self.args, vars(self)


class ConfigError(FeedlineError, ValueError):
    """A wrong argument or config value."""


class DataError(FeedlineError, ValueError):
    """Data that cannot be read as its author meant it."""


class SourceNotFoundError(DataError, FileNotFoundError):
    """A path, glob or URL that names nothing."""


class StorageError(FeedlineError, OSError):
    """A folder or URL that cannot be read or written."""


class CacheError(DataError):
    """Stored data that is damaged, or from a newer release."""


class ClusterError(FeedlineError, RuntimeError):
    """A cluster that cannot be reached, or cannot give what was asked of it."""


class TrainingError(FeedlineError, RuntimeError):
    """Training that cannot go on."""


class MissingExtraError(FeedlineError, ImportError):
    """An optional dependency that is not installed."""


class FeedlineWarning(UserWarning):
    """Something in the data or the config that works, but is probably not what was meant."""
