import io
import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.console import Console

from stepwell.cli import event_lines, output
from stepwell.schemas import events as ev

EVENT_TYPES = (*ev.EVENT_CLASSES, ev.UnknownEvent)
HOSTILE = "\x1b[2J[/x]\n"


def example(schema, definitions):
    """A value of the schema with every field set, and hostile text wherever text may stand."""
    if "$ref" in schema:
        return example(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return example(choices[0], definitions)
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    if schema.get("format") == "date-time":
        return "2030-01-01T00:00:00Z"
    if schema.get("title") == "Decision":
        return {"decision": "approve", "review_id": HOSTILE, "reviewer": {"id": HOSTILE}}
    if "properties" in schema:
        return {name: example(each, definitions) for name, each in schema["properties"].items()}
    if schema.get("type") == "array":
        return [example(schema["items"], definitions)]
    if isinstance(values := schema.get("additionalProperties"), dict):
        key = example(schema.get("propertyNames", {}), definitions)
        return {"1" if values.get("format") else key: example(values, definitions)}
    plain = {"object": {HOSTILE: HOSTILE}, "integer": 1, "number": 1, "boolean": True}
    return plain.get(schema.get("type"), HOSTILE)


@pytest.mark.parametrize("kind", EVENT_TYPES, ids=lambda kind: kind.__name__)
def test_every_event_prints_as_lines_that_its_text_cannot_forge(kind):
    schema = kind.model_json_schema()
    event = kind.model_validate(example(schema, schema.get("$defs", {})) | {"step": 0})
    screen = io.StringIO()
    event_lines.Printer(Console(file=screen, force_terminal=False)).print(event)
    assert screen.getvalue().count("\n") == len(event_lines.lines(event)) > 0
    assert "\x1b" not in screen.getvalue()


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.text(st.characters(max_codepoint=0x2100) | st.just("\ud800")))
def test_plain_text_has_no_control_characters(text):
    assert not {unicodedata.category(c) for c in output.plain(text)} & {"Cc", "Cs", "Zl", "Zp"}


def test_ordinary_text_in_any_language_is_left_alone():
    assert output.plain("退款 299 元, déjà [vu] 👩‍💻") == "退款 299 元, déjà [vu] 👩‍💻"
