from tests.feeds.conftest import _own_environment, project, store  # noqa: F401
