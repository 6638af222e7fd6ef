import pytest

from slackwater.errors import InputError
from slackwater.kube.nodes import pool_states
from testkit.projects import HOUR, T0, site
from tests.endpoints.booking import book_replicas, room_for

CHAT = {
    "name": "chat",
    "kind": "Deployment",
    "home": "texas",
    "gpus": 2,
    "slo": {"p95_ms": 900},
    "replicas": {"max": 9},
}


@pytest.fixture
def chat(project):
    project.write_fleet(site("texas"), site("virginia"), endpoints=[CHAT])
    return project.ledger.config.fleet.endpoints[0]


def test_replicas_take_gpus_from_jobs_until_they_are_released(project, chat):
    assert book_replicas(project.ledger, chat, "texas", 3) == 3
    assert project.submit("small", gpus=2).placement.start == T0
    assert project.submit("large", gpus=4).placement is None

    book_replicas(project.ledger, chat, "texas", 0)
    project.ledger.replan()
    assert project.placement("large").start == T0


def test_replicas_get_only_what_running_jobs_leave(project, chat):
    project.submit("job", gpus=3)
    project.start("job")
    assert book_replicas(project.ledger, chat, "texas", 4) == room_for(project.ledger, chat, "texas") == 2
    assert book_replicas(project.ledger, chat, "texas", 4, seen=True) == 4


def test_a_waiting_job_moves_away_but_is_never_made_late(project, chat):
    later = {"not_before": T0 + HOUR, "gpus": 4}
    project.submit("movable", sites=("texas", "virginia"), **later)
    project.submit("pinned", slack=HOUR, **later)

    assert book_replicas(project.ledger, chat, "texas", 4) == 2
    assert [project.placement(name).site for name in ("movable", "pinned")] == ["virginia", "texas"]
    assert not project.ledger.needs_repair()


@pytest.mark.parametrize(("booked", "left"), [(0, 4), (2, 4), (3, 2)])
def test_pods_that_are_both_booked_and_seen_count_once(project, chat, booked, left):
    node = {
        "metadata": {"name": "node"},
        "status": {"allocatable": {"nvidia.com/gpu": "8"}, "conditions": [{"type": "Ready", "status": "True"}]},
    }
    owner = {"ownerReferences": [{"kind": "ReplicaSet", "name": "chat-5d"}], "labels": {"pod-template-hash": "5d"}}
    spec = {"nodeName": "node", "containers": [{"resources": {"limits": {"nvidia.com/gpu": "2"}}}]}
    pods = [{"metadata": {"namespace": "default", **owner}, "spec": spec}] * 2
    project.ledger.observe("texas", pool_states(project.ledger.config.fleet.site("texas"), [node], pods, (), [chat]))
    book_replicas(project.ledger, chat, "texas", booked)

    assert project.submit("too-large", gpus=left + 1).placement is None
    assert project.submit("fits", gpus=left).placement.start == T0


def test_an_endpoint_that_no_pool_can_serve_is_told_why(project):
    project.write_fleet(site("texas", gpus=1), endpoints=[CHAT])
    with pytest.raises(InputError, match="h100 cannot give one replica 2 GPUs"):
        book_replicas(project.ledger, project.ledger.config.fleet.endpoints[0], "texas", 1)
