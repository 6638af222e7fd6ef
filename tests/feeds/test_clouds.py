import sys

import pytest

from slackwater.errors import InputError
from slackwater.signals import kinds
from testkit.http import Response
from tests.feeds.project import NOON, NOW
from tests.feeds.services import DAY, HOUR

MIDNIGHT = NOON - 12 * HOUR
THREE_TYPES = ["g5.12xlarge", "g5.24xlarge", "g6.12xlarge"]


@pytest.mark.parametrize(("zone", "prices"), [(None, [1.5, 2, 2.5]), ("us-east-1a", [1, 2, 3])])
def test_aws_spot_changes_become_hourly_prices_per_gpu_however_old_they_are(project, zone, prices):
    project.run("aws", availability_zone=zone)
    assert [project.value(at, kinds.SPOT_PRICE) for at in (MIDNIGHT - DAY, MIDNIGHT, NOW)] == prices
    assert project.value(NOON + HOUR, kinds.SPOT_PRICE) is None


def test_aws_quotas_are_turned_from_vcpus_into_gpus_and_fall_back_to_the_default(project):
    project.run("aws")
    wanted = {kinds.ON_DEMAND_PRICE: 5, kinds.SPOT_QUOTA: 8, kinds.ON_DEMAND_QUOTA: 0, kinds.SPOT_AVAILABLE: None}
    assert {signal: project.value(NOW, signal) for signal in wanted} == wanted


@pytest.mark.parametrize(("score", "quota", "available"), [(7, 96, 1), (2, 96, 0), (7, 47, 0)])
def test_aws_spot_is_available_with_a_fair_score_and_quota_for_an_instance(project, score, quota, available):
    project.services.score, project.services.spot_quota = score, quota
    project.run("aws", score_instance_types=THREE_TYPES)
    assert (project.value(NOW, kinds.SPOT_SCORE), project.value(NOW, kinds.SPOT_AVAILABLE)) == (score, available)


@pytest.mark.parametrize(
    ("instance", "own", "gpus"), [("p5.48xlarge", 48, 4), ("p5en.48xlarge", None, 16), ("p4d.24xlarge", 48, 16)]
)
def test_p5_spot_counts_against_its_own_quota_where_aws_lists_one(project, instance, own, gpus):
    project.services.quotas = {"L-7212CCBC": 192} | ({"L-C4BD4855": own} if own else {})
    project.run("aws", instance_type=instance)
    assert project.value(NOW, kinds.SPOT_QUOTA) == gpus


def test_a_placement_score_for_fewer_than_three_types_is_refused(project):
    with pytest.raises(InputError, match="needs three types or none"):
        project.run("aws", score_instance_types=THREE_TYPES[:2])


def test_a_missing_aws_permission_costs_only_its_own_figure(project, caplog):
    denied = Response({"__type": "AccessDeniedException", "message": "not authorized"}, 400)
    project.services.fault = lambda request: "GetProducts" in request.headers.get("X-Amz-Target", "") and denied
    project.run("aws")
    assert (project.value(NOW, kinds.SPOT_PRICE), project.value(NOW, kinds.ON_DEMAND_PRICE)) == (2.5, None)
    assert "on-demand price could not be read" in caplog.text


def test_without_boto3_the_error_names_the_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    for name in ("aws", "aws_client"):
        monkeypatch.delitem(sys.modules, f"slackwater.feeds.{name}", raising=False)
    with pytest.raises(InputError, match=r"install slackwater\[aws\]"):
        project.run("aws")


@pytest.mark.parametrize(
    ("kind", "on_demand", "spot"), [("azure", 4, 1.5), ("gcp", 3 + (1 + 1) / 2, 1.1 + (0.4 + 0.4) / 2)]
)
def test_the_current_linux_prices_are_picked_from_all_pages_and_given_per_gpu(project, kind, on_demand, spot):
    project.run(kind)
    found = [project.value(NOW, signal) for signal in (kinds.ON_DEMAND_PRICE, kinds.SPOT_PRICE)]
    assert found == pytest.approx([on_demand, spot])


@pytest.mark.parametrize(
    ("gpu", "family", "prices"),
    [
        ("Nvidia B200", "A4", [11, 4]),
        ("A4 Nvidia B200 (1 gpu slice)", "A4", [11, 4]),
        ("RTX 6000 96GB", "G4", [2 + 1 + 1, 1 + 0.5 + 0.5]),
        ("Nvidia RTX PRO 6000", "G4", [2 + 1 + 1, 1 + 0.5 + 0.5]),
    ],
)
def test_gcp_prices_gpus_that_the_catalog_describes_in_other_words(project, gpu, family, prices):
    project.services.skus = [
        ("A4 Nvidia B200 (1 gpu slice)", "OnDemand", 11, 0),
        ("Spot Preemptible A4 Nvidia B200 (1 gpu slice)", "OnDemand", 4, 0),
        ("RTX 6000 96GB", "OnDemand", 2, 0),
        ("RTX 6000 96GB attached to DWS Defined Duration VMs", "OnDemand", 9, 0),
        ("RTX 6000 96GB attached to Spot Preemptible VMs", "Preemptible", 1, 0),
        ("G4 Instance Core", "OnDemand", 0, 100_000_000),
        ("G4 Instance Ram", "OnDemand", 0, 10_000_000),
        ("Spot Preemptible G4 Instance Core", "Preemptible", 0, 50_000_000),
        ("Spot Preemptible G4 Instance Ram", "Preemptible", 0, 5_000_000),
    ]
    project.run("gcp", gpu=gpu, family=family)
    assert [project.value(NOW, signal) for signal in (kinds.ON_DEMAND_PRICE, kinds.SPOT_PRICE)] == pytest.approx(prices)


def test_a_gcp_machine_with_a_part_unpriced_gets_no_price_at_all(project, caplog):
    assert project.run("gcp", family="A3") == 0
    assert "no OnDemand price for Core or Ram in us-east4" in caplog.text
