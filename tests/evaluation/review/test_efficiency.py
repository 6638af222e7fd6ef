import pytest
from sqlalchemy import insert

from slackwater.batch.jobs import WorkloadRef
from slackwater.common.times import to_epoch
from slackwater.evaluation.review.efficiency import efficiency
from slackwater.evaluation.review.store import succeeded_since
from slackwater.store.schema import pod_power
from testkit.projects import HOUR, T0, Project, site
from tests.evaluation.review.past import ran

PROFILE = """\
version: 1
gpu_memory_gb: 20
gpu_types:
  H100: {tokens_per_second: 2400, gpus: 2, watts_per_gpu: 600, power_source: dcgm, p95_ms: 1, warmup: 1s}
  L4: {tokens_per_second: 210, watts_per_gpu: 70, power_source: nvml, p95_ms: 1, warmup: 1s}
  T4: {tokens_per_second: 700, watts_per_gpu: 70, p95_ms: 1, warmup: 1s}
  A10: {tokens_per_second: 500, p95_ms: 1, warmup: 1s}
"""


def ranked(project):
    with project.ledger.reading() as tx:
        found = efficiency(tx, succeeded_since(tx, T0, 100), project.settings.policy_path.parent)
    types = {one.workload: [(t.gpu, t.work_per_energy, t.measured) for t in one.types] for one in found.rankings}
    return types, found.notes


def test_a_profile_ranks_only_the_types_whose_power_was_read(tmp_path):
    project = Project(tmp_path)
    (project.settings.policy_path.parent / "chat.yaml").write_text(PROFILE)
    (project.settings.policy_path.parent / "broken.yaml").write_text("gpu_types: 3")
    types, (note,) = ranked(project)
    assert types == {"Profile chat.yaml": [("L4", 3, True), ("H100", 2, True), ("T4", 10, False), ("A10", None, False)]}
    assert "broken.yaml" in note


def test_receipts_rank_the_types_that_ran_the_same_task(tmp_path):
    project = Project(tmp_path)
    project.write_fleet(site("texas"), site("ohio", pool={"gpu": "L4"}), site("utah", pool={"gpu": "T4"}))
    for where, hours, watts, task in [
        ("texas", 1, 500, "embed"),
        ("ohio", 4, 50, "embed"),
        ("utah", 1, None, "embed"),
        ("ohio", 1, 1, "other"),
    ]:
        for number in range(3):
            name = f"{task}-{where}-{number}"
            if watts:
                span = {"starts_at": to_epoch(T0), "ends_at": to_epoch(T0 + hours * HOUR), "gpus": 1, "watts": watts}
                with project.store.write() as tx:
                    tx.execute(insert(pod_power).values(source=name, site=where, namespace="n", pod=name, **span))
            pod = WorkloadRef(conn_id=None, namespace="n", name=name)
            ran(project, project.request(name, gpus=1, task=task), where, took=hours * HOUR, pod=pod)

    expected = [("L4", pytest.approx(5), True), ("H100", pytest.approx(2), True), ("T4", pytest.approx(1.25), False)]
    assert ranked(project)[0] == {"Task dag.embed, 1 GPUs for 1h": expected}
