"""Configuration files share the tables' decoding."""

import pytest

from slackwater.config.document import Document
from slackwater.errors import InputError

TEXT = "name: Zürich\nzone: CH\n"


@pytest.mark.parametrize(
    "data",
    [
        *(TEXT.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        TEXT.replace("ü", "u\u0308").replace("CH", "CH\u200b").encode(),
        f"```yaml\r\n{TEXT}```".encode(),
    ],
)
def test_yaml_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "fleet.yaml").write_bytes(data)
    assert Document(tmp_path / "fleet.yaml").data == {"name": "Zürich", "zone": "CH"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [("a: 1\nzone: “CH”".encode(), "curly quotation marks"), (b"a: 1\nname: \x81", "as UTF-8")],
)
def test_yaml_that_would_be_misread_is_refused(tmp_path, data, cause):
    (tmp_path / "fleet.yaml").write_bytes(data)
    with pytest.raises(InputError, match=f"fleet.yaml, line 2: .*{cause}"):
        Document(tmp_path / "fleet.yaml")
