"""The one writer of a run's folder, from the first step to the finished run."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, Self

from feedline._storage import Claim, Location, finish_replacing, probe_file, write_folder
from feedline._support.messages import warn
from feedline.errors import CacheError, ConfigError, DataError, StorageError
from feedline.preprocessing import Preprocessor
from feedline.runs._checkpoints import Checkpoint
from feedline.runs._folder import CHECKPOINTS, FORMAT, RECORD, REPORT, WEIGHTS, checksums_in, encode_run, read_record
from feedline.runs._store import CheckpointStore

_STARTED_AFRESH = ".started-afresh"
"""Says that the checkpoints are an earlier run's, since a new run has begun and has none of its own yet."""


class RunWriter:
    """Holds the folder against other trainers for as long as its `with` block, which may be nested.

    An earlier run in the folder still opens until `finish` replaces it. Files that are no part of a run stay.

    Args:
        folder: The run's, which is made if need be.
        resuming: Whether to go on from its checkpoints. If not, they stop counting as soon as the block is entered.
    """

    def __init__(self, folder: Location, *, resuming: bool) -> None:
        self.folder = folder
        self.checkpoints = CheckpointStore(folder / CHECKPOINTS)
        self._resuming = resuming
        self._open = contextlib.ExitStack()
        self._depth = 0
        self._afresh = False

    def __enter__(self) -> Self:
        if not self._depth:
            with contextlib.ExitStack() as stack:
                if not self.folder.exists():
                    stack.callback(self.folder.remove_if_empty)
                self._claim = Claim(self.folder, "trainer")
                stack.callback(self._claim.release)
                with probe_file(self.folder):
                    pass  # A store that denies deletes says so now, not after the first epoch.
                finish_replacing(self.folder)
                self._assert_folder_is_ours()
                self._mark_fresh_start(stack)
                self._open = stack.pop_all()
        self._depth += 1
        return self

    def __exit__(self, *failure: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._open.__exit__(*failure)

    @property
    def continues(self) -> bool:
        """Whether this is a resume, and what the folder holds is not from before a fresh start."""
        return self._resuming and not self._afresh

    def begin(self, identity: Mapping[str, Any], *, keep_checkpoints: int) -> Checkpoint | None:
        """The checkpoint to go on from, if this is a resume.

        Args:
            identity: What its `info` must agree with, such as the data's digest.
            keep_checkpoints: How many of the newest stay.
        """
        self.checkpoints.keep = keep_checkpoints
        checkpoint = self.checkpoints.latest() if self.continues else None
        self.assert_resumable(checkpoint, identity)
        return checkpoint

    def assert_resumable(self, checkpoint: Checkpoint | None, identity: Mapping[str, Any]) -> None:
        """Refuse to go on from a checkpoint of other training.

        Args:
            checkpoint: The one to go on from, if any.
            identity: What its `info` must agree with.
        """
        for name, value in identity.items():
            if checkpoint and checkpoint.info.get(name) != value:
                retyped = name == "training data" and "types" not in checkpoint.info
                raise ConfigError(
                    f"Cannot resume {self.folder} with different {name}: its checkpoint has "
                    f"{checkpoint.info.get(name)}, and this run has {value}. Use what it was trained with, or start "
                    "afresh without resume."
                    + retyped
                    * " If its types were inferred, `preprocess(..., resume_from=RUN)` infers them as before."
                )

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Store a checkpoint, and only then remove the older ones.

        Args:
            checkpoint: Its `info` has the `step`, which numbers it.
        """
        self._claim.assert_held()
        self._drop_earlier_checkpoints()
        self.checkpoints.add(checkpoint, number=checkpoint.info["step"])

    def finish(self, preprocessor: Preprocessor, files: Mapping[str, bytes], record: Mapping[str, Any]) -> None:
        """Make the folder a finished run, in the place of any earlier one.

        Args:
            preprocessor: What the model was trained with.
            files: The model's, by name. Each gets a checksum.
            record: Plain JSON data for `run.json`.
        """
        self._claim.assert_held()
        outdated = [REPORT]
        with contextlib.suppress(CacheError, ConfigError, FileNotFoundError):
            outdated += checksums_in(read_record(self.folder))
        write_folder(self.folder, encode_run(preprocessor, files, record), outdated=outdated)
        self._drop_earlier_checkpoints()

    def _assert_folder_is_ours(self) -> None:
        """Other tools use the same names for what a run would replace."""
        present = [name for name in (RECORD, WEIGHTS, REPORT) if name in self.folder.listing()]
        theirs = self.checkpoints.foreign_files()
        if present and not (self.checkpoints.numbers() or self._has_record()):
            theirs.append(self.folder / present[0])
        if theirs:
            raise StorageError(f"{theirs[0]} is not from Feedline, and a run would replace it. Choose another folder.")

    def _has_record(self) -> bool:
        try:
            return FORMAT.name.encode() in (self.folder / RECORD).read_bytes()
        except FileNotFoundError:
            return False

    def _mark_fresh_start(self, stack: contextlib.ExitStack) -> None:
        marker = self.folder / _STARTED_AFRESH
        self._afresh = marker.exists()
        if self._resuming or self._afresh or not self.checkpoints.numbers():
            return
        if not self._has_record():
            message = f"Replacing the unfinished run in {self.folder}. To go on with it, use resume=True (or --resume)."
            warn(message)
        marker.write_bytes(b"\n")
        self._afresh = True

        @stack.push
        def withdraw_if_refused(_: object, error: BaseException | None, __: object) -> None:
            # A run with a wrong argument never began, and the earlier one can still be made longer.
            if isinstance(error, ConfigError | DataError) and self._afresh:
                with contextlib.suppress(StorageError):
                    marker.remove()

    def _drop_earlier_checkpoints(self) -> None:
        if self._afresh:
            self.checkpoints.keep_only([])
            self.folder.remove_files([_STARTED_AFRESH])
            self._afresh = False
