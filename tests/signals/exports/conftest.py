import pytest

from slackwater.signals.exports import ConvertOptions, convert


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "export").write_text(text, encoding="utf-8")
        return tmp_path / "export"

    return saved


@pytest.fixture
def table(saved):
    return lambda text, zone="Z", **hints: convert(saved(text), ConvertOptions(zone, **hints)).table


@pytest.fixture
def steps(table):
    """Each row as its UTC start, its minutes and its value."""

    def steps(text, **hints):
        rows = table(text, **hints).itertuples()
        return [(f"{row.start:%m-%d %H:%M}", (row.end - row.start).total_seconds() / 60, row.value) for row in rows]

    return steps
