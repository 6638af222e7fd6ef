import pytest

from slackwater.config.editing import with_value


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("v: 1", "v: 1\na:\n  b:\n    x: 1"),
        ("a:\nv: 1\n", "a:\n  b:\n    x: 1\nv: 1\n"),
        ("a:\r\n  c:\r\n  - 1 # one\r\n# end\r\n", "a:\r\n  c:\r\n  - 1 # one\r\n  b:\r\n    x: 1\r\n# end\r\n"),
        ("a:\n  b: # why\n    y: 2 # old\n  # next\n  c: 3\n", "a:\n  b: # why\n    x: 1\n  # next\n  c: 3\n"),
        ("a:\n  b: {y: 2}\n", "a:\n  b:\n    x: 1\n"),
        ("a: {b: {y: 2}, c: 3}\n", "a: {b: {x: 1}, c: 3}\n"),
        ("a: {c: 3}\n", "a: {c: 3, b: {x: 1}}\n"),
        ("a:\n  c: |\n    text\n\nv: 1\n", "a:\n  c: |\n    text\n  b:\n    x: 1\n\nv: 1\n"),
        ("v: &v\n  y: 2\na:\n  c: *v\n", "v: &v\n  y: 2\na:\n  c: *v\n  b:\n    x: 1\n"),
    ],
)
def test_a_mapping_is_added_or_replaced_and_the_rest_stays(before, after):
    assert with_value(before, ("a", "b"), {"x": 1}) == after


def test_text_is_quoted_where_yaml_needs_it():
    assert with_value("model: m  # ours\n", ("model",), "a: b") == "model: 'a: b'  # ours\n"
