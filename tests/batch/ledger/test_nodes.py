"""Jobs of several nodes."""

import pytest

from slackwater.errors import InputError
from testkit.projects import HOUR, T0, Project, site


@pytest.fixture
def project(tmp_path, store_url):
    project = Project(tmp_path, store_url)
    project.write_fleet(site("texas", 32, {"gpus_per_node": 8}))
    project.prices("TEXAS", [50] * 48)
    project.carbon("TEXAS", [400] * 48)
    return project


def test_all_its_nodes_are_booked_for_the_same_time(project):
    project.submit("five", gpus=15, nodes=3, slack=0 * HOUR)
    assert project.submit("two", gpus=10, nodes=2).placement.start == T0 + HOUR  # 17 GPUs are free, but only one node.
    project.start("five")
    assert project.submit("one", gpus=8).placement.start == T0
    assert project.submit("another", gpus=8).placement.start == T0 + HOUR


def test_small_jobs_that_come_later_do_not_starve_it(project):
    project.submit("small0", gpus=1, slack=0 * HOUR)
    project.submit("large", gpus=32, nodes=4, slack=HOUR)
    starts = [project.submit(f"small{n}", gpus=1, duration=2 * HOUR).placement.start for n in range(1, 4)]
    assert (project.placement("large").start, set(starts)) == (T0 + HOUR, {T0 + 2 * HOUR})


def test_each_rented_node_is_billed_whole(project):
    rented = {"gpus_per_node": 8, "purchase": "on-demand", "usd_per_gpu_hour": 2}
    project.write_fleet(site("texas", 64, rented, energy="included"))
    project.submit("a", gpus=15, nodes=3)
    assert project.decisions("a")[0].options.chosen.cost_usd == 48
    project.start("a")
    receipt = project.finish("a", HOUR)
    assert (receipt.actual.cost_usd, receipt.baseline.cost_usd) == (48, 48)


@pytest.mark.parametrize(
    ("gpus", "nodes", "cause"),
    [(10, 4, "cannot be shared equally"), (25, 5, "at most 4 pods of 5 GPUs"), (32, 2, "at most 0 pods of 16 GPUs")],
)
def test_one_that_could_never_run_is_refused(project, gpus, nodes, cause):
    with pytest.raises(InputError, match=cause):
        project.submit("a", gpus=gpus, nodes=nodes)
