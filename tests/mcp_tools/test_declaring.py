import socket
import subprocess
import sys

import pytest
from mcp import types

from stepwell.mcp import MCPServer
from stepwell.mcp.results import value_of
from stepwell.mcp.signature import SchemaSignature

URL = "http://127.0.0.1/mcp"


def signature(**schema):
    return SchemaSignature({"type": "object", **schema}, "", takes_context=False)


async def assert_does_not_open(message, **options):
    with pytest.raises(ValueError, match=message):
        async with MCPServer("shop", **options)._open():
            pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either url or command"),
        ({"url": URL, "command": ["x"]}, "either url or command"),
        ({"url": "shop/mcp"}, "starts with https"),
        ({"url": URL, "env": {"A": "b"}}, "go with a command"),
        ({"url": URL, "tools": {"a": {"authorise": print}}}, "no option authorise"),
        ({"url": URL, "only": ["a"], "tools": {"b": {}}}, "`only` leaves out"),
        ({"command": "python server.py"}, "must be a list"),
    ],
)
def test_a_mistake_is_refused_at_once(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MCPServer("shop", **options)


async def test_a_server_that_cannot_be_used_says_why(tmp_path, monkeypatch):
    await assert_does_not_open("cannot be reached.*No such file", command=[tmp_path / "absent"])
    await assert_does_not_open("cannot be reached", command=[sys.executable, "-c", "pass"])
    silent = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    await assert_does_not_open("no answer in 0.5", command=silent, connect_timeout=0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"
        await assert_does_not_open("cannot be reached.*Check its url", url=url)
        await assert_does_not_open("set SHOP_KEY on", url=url, headers={"Key": "${SHOP_KEY}"})
        monkeypatch.setenv("SHOP_KEY", "one\ntwo")
        await assert_does_not_open("not plain ASCII", url=url, headers={"Key": "${SHOP_KEY}"})


def test_without_the_extra_a_server_can_be_declared_and_opening_it_says_what_to_install():
    program = """
import asyncio, sys
sys.modules["mcp"] = sys.modules["jsonschema"] = None
from stepwell.mcp import MCPServer
asyncio.run(MCPServer("shop", command=["unused"])._open().__aenter__())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=100)
    assert b"pip install 'stepwell[mcp]'" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "'lines' is a required"),
        ({"lines": [{"count": 0}]}, "lines.0.count: the value is less than the minimum of 1"),
        ({"lines": [], "force": True}, "'force' was unexpected"),
        ({"lines": [{"count": float("nan")}]}, "lines.0.count: must be a finite"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    order = signature(
        properties={"lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}}},
        required=["lines"],
        **{"$defs": {"Line": {"properties": {"count": {"type": "number", "minimum": 1}}}}},
    )
    with pytest.raises(ValueError, match=message):
        order.validate(arguments)


def test_arguments_that_mean_the_same_are_the_same_write():
    pay = signature(properties={"n": {"default": 50}, "to": {"type": "string", "default": 0}})
    forms = [repr(pay.validate(given).canonical) for given in ({}, {"n": 50}, {"n": 50.0})]
    assert set(forms) == {"{'n': 50}"}


def test_a_reference_to_another_document_is_never_followed(tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    with pytest.raises(ValueError, match="never fetched"):
        signature(properties={"a": {"$ref": other.as_uri()}})
    with pytest.raises(ValueError, match="leads nowhere"):
        signature(properties={"default": {"$ref": other.as_uri()}}).validate({"default": 1})
    with pytest.raises(ValueError, match="not valid"):
        signature(properties={"a": {"type": "text"}})


def test_structured_content_keeps_what_else_the_result_says():
    content = [
        types.TextContent(text='{"n": 1}'),
        types.TextContent(text="Only the first page."),
        types.EmbeddedResource(resource=types.BlobResourceContents(uri="a:b", blob="AAA=")),
    ]
    assert value_of(types.CallToolResult(content=content, structured_content={"n": 1})) == {
        "result": {"n": 1},
        "content": ["Only the first page.", "[a:b] [binary data, 2 bytes, not shown]"],
    }
