"""Temporal's codec-server protocol, by which the Web UI reads encrypted payloads."""

import logging
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from google.protobuf import json_format  # type: ignore[import-untyped, unused-ignore]
from temporalio.api.common.v1 import Payloads

from stepwell.console.access import CurrentPerson
from stepwell.console.problems import Problem
from stepwell.console.service import CurrentService

logger = logging.getLogger(__name__)
router = APIRouter(prefix="/codec", include_in_schema=False)


@router.post("/decode")
async def decode(request: Request, person: CurrentPerson, service: CurrentService) -> Response:
    return await _convert("decode", request, person, service)


@router.post("/encode")
async def encode(request: Request, person: CurrentPerson, service: CurrentService) -> Response:
    return await _convert("encode", request, person, service)


async def _convert(
    way: Literal["encode", "decode"],
    request: Request,
    person: CurrentPerson,
    service: CurrentService,
) -> Response:
    codec = service.codec(person)
    try:
        given = json_format.Parse(await request.body(), Payloads(), ignore_unknown_fields=True)
    except (json_format.ParseError, ValueError, RecursionError):
        raise ValueError('expected {"payloads": [...]}, in the JSON form of Temporal') from None
    try:
        made = await (codec.encode if way == "encode" else codec.decode)(list(given.payloads))
    except Exception as error:  # A codec raises what it likes, and may quote a payload.
        message = f"The codec could not {way} these payloads ({type(error).__name__})."
        raise Problem(422, "invalid", message) from None
    logger.info("%r had %d payloads %sd.", person.id, len(made), way)
    return JSONResponse({"payloads": [json_format.MessageToDict(payload) for payload in made]})
