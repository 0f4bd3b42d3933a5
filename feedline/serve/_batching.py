"""Requests that wait together are scored together. None waits for company: a batch is what came during the last."""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from feedline.errors import ConfigError
from feedline.predict import Predictor
from feedline.serve._records import RecordReader, Refusal

Predictions = list[dict[str, Any]]

_JOINED_ROWS = 512


@dataclass(eq=False)
class _Request:
    records: Sequence[Any]
    single: bool
    options: Mapping[str, Any]
    answer: asyncio.Future[Predictions]


class Batcher:
    """Scores on one thread of its own, so that the event loop goes on taking requests."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._reader = RecordReader(predictor.preprocessor)
        self._thread = ThreadPoolExecutor(1, "feedline-serve")
        self._waiting: deque[_Request] = deque()
        self._task: asyncio.Task[None] | None = None
        self.requests = self.batches = 0

    async def predict(self, records: Sequence[Any], options: Mapping[str, Any], *, single: bool) -> Predictions:
        """A prediction for each record, or a `Refusal`. A `single` record is the whole body of its request."""
        request = _Request(records, single, options, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())
        return await request.answer

    async def _work(self) -> None:
        while self._waiting:
            alike: dict[Any, list[_Request]] = defaultdict(list)
            rows = 0
            while self._waiting and rows < _JOINED_ROWS:
                request = self._waiting.popleft()
                alike[tuple(request.options.items())].append(request)
                rows += len(request.records)
            for requests in alike.values():
                outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, self._score, requests)
                self.requests, self.batches = self.requests + len(requests), self.batches + 1
                for request, outcome in zip(requests, outcomes, strict=True):
                    if request.answer.done():  # it was cancelled
                        continue
                    if isinstance(outcome, Exception):
                        request.answer.set_exception(outcome)
                    else:
                        request.answer.set_result(outcome)

    def _score(self, requests: Sequence[_Request]) -> list[Predictions | Exception]:
        """Each request's predictions, or its own failure."""
        refusals: dict[_Request, Refusal] = {}
        owners: list[_Request] = []

        def rows() -> Iterator[dict[str, Any]]:  # One at a time, since ten thousand images do not fit in memory.
            for request in requests:
                try:
                    for row in self._reader.encode(request.records, single=request.single):
                        owners.append(request)
                        yield row
                except Refusal as refusal:
                    refusals[request] = refusal.with_traceback(None)

        try:
            predicted = self._predictor.predict_encoded(rows(), **requests[0].options)
        except Exception as error:
            if len(requests) > 1:
                return [self._score([request])[0] for request in requests]
            is_asked_amiss = isinstance(error, ConfigError) and requests[0].options
            return [Refusal(str(error), "query") if is_asked_amiss else error]
        own: dict[_Request, Predictions] = defaultdict(list)
        for request, prediction in zip(owners, predicted, strict=True):
            own[request].append(prediction)
        return [refusals.get(request) or own[request] for request in requests]
