import sys

import pytest

from slackwater.cli import main


@pytest.fixture
def slackwater(monkeypatch, capsys):
    def run(*arguments):
        """The exit code, and all that was printed."""
        monkeypatch.setattr(sys, "argv", ["slackwater", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run
