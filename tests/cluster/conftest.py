"""Fixtures for the tests on real servers. See docs/testing.md."""

from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(scope="session")
def clusters():
    """The regions "texas" and "virginia", by name."""
    # Imported here, so that a run without these tests does not wait for the Kubernetes client to load.
    from tests.cluster.harness.clusters import open_clusters

    with pytest.MonkeyPatch.context() as patch:
        # Airflow's pod trigger refuses a connection's kubeconfig while KUBECONFIG is set.
        patch.delenv("KUBECONFIG", raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with open_clusters() as regions:
            yield regions


@pytest.fixture(autouse=True)
def _remove_added_nodes(request):
    """A node with no kubelet would swallow the pods of later tests."""
    regions = request.getfixturevalue("clusters") if "clusters" in request.fixturenames else {}
    yield
    for region in regions.values():
        region.remove_added_nodes()
