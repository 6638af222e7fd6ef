"""The fixtures for tests of endpoints."""

import secrets
from contextlib import ExitStack, contextmanager

import pytest

from slackwater.clusters.manifests.holding import proxy_objects
from slackwater.config.endpoints import OwnPods
from slackwater.endpoints.holding import HOLDS
from slackwater.endpoints.holding.handover import proxy_state
from testkit.tools import wait_for
from tests.cluster.harness.access import created
from tests.cluster.serving.gateway import traefik
from tests.cluster.serving.served import HOME, Served


@contextmanager
def serving(clusters, gateway=None, *, name=None, replicas=None, real_llama=False, wait=True, **settings):
    """One replica at home unless `replicas` says otherwise, by site. Behind a gateway, home has all the traffic."""
    served = Served(clusters, name or f"chat-{secrets.token_hex(2)}", real_llama, gateway)
    replicas = {HOME: 1} if replicas is None else replicas
    with ExitStack() as undo:
        undo.callback(served.remove)
        served.create(replicas, **settings)
        if gateway:
            undo.enter_context(gateway.route(served, {HOME: 100}))
        for site, count in replicas.items() if wait else ():
            served.wait_until_ready(site, count)
        yield served


@contextmanager
def holding(region, endpoint):
    """The holding proxy, as it is rendered."""
    api, own = region.cluster(), OwnPods(image=region.slackwater_image(), image_pull_policy="Never")
    try:
        with created(region, proxy_objects(own, endpoint)):
            wait_for(lambda: proxy_state(api, endpoint).is_ready, "the holding proxy", 300)
            yield
    finally:
        region.core.delete_collection_namespaced_pod(
            endpoint.namespace, label_selector=f"{HOLDS}={endpoint.name}", grace_period_seconds=0
        )


@pytest.fixture(scope="session")
def gateway(clusters, tmp_path_factory):
    with traefik(clusters, tmp_path_factory.mktemp("traefik")) as started:
        yield started


@pytest.fixture
def deploy(clusters, request):
    """Takes the options of `serving`, and gives a `Served`. `routed=False` needs no Traefik."""
    with ExitStack() as undo:

        def deploy(routed=True, **options):
            gateway = request.getfixturevalue("gateway") if routed else None
            return undo.enter_context(serving(clusters, gateway, **options))

        yield deploy
