"""The HTTP interface of one predictor."""

import inspect
import typing
from typing import Any

import pydantic
import pydantic_core
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from feedline._support.options import Options
from feedline._version import __version__
from feedline.errors import ConfigError
from feedline.models import sample_inputs
from feedline.predict import Predictor
from feedline.serve._batching import Batcher
from feedline.serve._records import Refusal
from feedline.serve._schema import ERROR_SCHEMA, Schema, prediction_schema, record_schema


def build_app(predictor: Predictor, *, max_body_bytes: int, max_rows: int) -> FastAPI:
    batcher, query = Batcher(predictor), _query_model()
    # It also shows, before any request does, that the model scores and that its inputs' extras are installed.
    made_up = {name: tensor[0] for name, tensor in sample_inputs(predictor.preprocessor, 1).items()}
    record, prediction = record_schema(predictor.preprocessor), prediction_schema(*predictor.predict_encoded([made_up]))
    # FastAPI's pages of documentation load their scripts from another site.
    app = FastAPI(title="Feedline", version=__version__, docs_url=None, redoc_url=None)

    async def answer(request: Request, *, single: bool) -> Response:
        try:
            options = _options_in(request, query)
            body = await _read_json(request, max_body_bytes)
            if single:
                return _json((await batcher.predict([body], options, single=True))[0])
            if not isinstance(body, list):
                raise Refusal("The body must be a JSON list of records. /predict takes a single one.", "body")
            if len(body) > max_rows:
                raise Refusal(f"There are {len(body):,} records, and the limit is {max_rows:,}.", "body", status=413)
            return _json(await batcher.predict(body, options, single=False))
        except Refusal as refusal:
            return _json({"detail": [{"loc": refusal.where, "msg": str(refusal)}]}, refusal.status)

    @app.post("/predict", operation_id="predict", **_described(record, prediction, query))
    async def predict(request: Request) -> Response:
        """One record's predictions."""
        return await answer(request, single=True)

    records = {"type": "array", "items": record, "maxItems": max_rows}
    predictions = {"type": "array", "items": prediction}

    @app.post("/batch_predict", operation_id="batch_predict", **_described(records, predictions, query))
    async def batch_predict(request: Request) -> Response:
        """The predictions of each record, in order. One bad record refuses the whole list."""
        return await answer(request, single=False)

    @app.get("/health", operation_id="health")
    async def health() -> dict[str, Any]:
        """The limits, and how many requests have been scored in how many batches."""
        limits = {"max_body_bytes": max_body_bytes, "max_rows": max_rows}
        return {"status": "ok", **limits, "requests": batcher.requests, "batches": batcher.batches}

    @app.exception_handler(Exception)
    async def failed(request: Request, error: Exception) -> Response:
        return _json({"detail": [{"loc": [], "msg": "The model failed. The server's log has the cause."}]}, 500)

    return app


def _query_model() -> type[Options]:
    """The keyword arguments of `predict_encoded`, so that the server offers all that a predictor does."""
    types = typing.get_type_hints(Predictor.predict_encoded)
    parameters = inspect.signature(Predictor.predict_encoded).parameters.values()
    fields: dict[str, Any] = {
        each.name: (types[each.name], each.default) for each in parameters if each.kind is each.KEYWORD_ONLY
    }
    return pydantic.create_model("Query", __base__=Options, **fields)


def _options_in(request: Request, query: type[Options]) -> dict[str, Any]:
    if not request.scope["query_string"]:
        return {}
    try:
        return query.parse(dict(request.query_params), "query").model_dump(exclude_defaults=True)
    except ConfigError as error:
        raise Refusal(str(error), "query") from None


async def _read_json(request: Request, limit: int) -> Any:
    def check(size: int) -> None:
        if size > limit:
            raise Refusal(f"The body is larger than the limit of {limit:,} bytes.", "body", status=413)

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            check(len(body))
        return pydantic_core.from_json(body, cache_strings="keys")
    except ClientDisconnect:
        raise Refusal("The body ended early.", "body", status=400) from None
    except ValueError as error:
        raise Refusal(f"The body is not JSON: {error}.", "body", status=400) from None


def _json(content: Any, status: int = 200) -> Response:
    return Response(pydantic_core.to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def _described(body: Schema, result: Schema, query: type[Options]) -> dict[str, Any]:
    """A route's arguments for the OpenAPI schema. FastAPI validates nothing by them: the run's own readers do."""

    def holding(schema: Schema) -> Schema:
        return {"content": {"application/json": {"schema": schema}}}

    failures = {400: "The body is not JSON.", 413: "Past a limit.", 422: "A bad record or query parameter."}
    responses = {status: {"description": text, **holding(ERROR_SCHEMA)} for status, text in failures.items()}
    fields = query.model_json_schema()["properties"]
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    return {
        "responses": {200: holding(result), **responses},
        "openapi_extra": {"requestBody": {"required": True, **holding(body)}, "parameters": parameters},
    }
