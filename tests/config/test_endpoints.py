import pytest
import yaml

from slackwater.config import Fleet, load_fleet
from slackwater.endpoints.geography import continent_of, users_rtt_ms
from slackwater.endpoints.hardware import choose_pool
from slackwater.errors import InputError
from testkit.projects import site

DALLAS, ASHBURN = {"latitude": 32.8, "longitude": -96.8}, {"latitude": 39.0, "longitude": -77.5}
POOLS = [
    {"name": "h100", "gpu": "H100", "watts_per_gpu": 700, "usd_per_gpu_hour": 6, "gpu_memory_gb": 80},
    {"name": "l40s", "gpu": "L40S", "watts_per_gpu": 350, "usd_per_gpu_hour": 2, "gpu_memory_gb": 48},
    {"name": "l4", "gpu": "L4", "watts_per_gpu": 70, "usd_per_gpu_hour": 0.8, "gpu_memory_gb": 24},
]
SPEEDS = {"H100": (20, 300), "L40S": (8, 700), "L4": (4, 1500)}


@pytest.fixture
def fleet(tmp_path):
    def fleet(memory_gb=16, hardware=POOLS, **endpoint):
        types = {
            gpu: {"tokens_per_second": 100 * rate, "requests_per_second": rate, "p95_ms": p95_ms, "warmup": "1m"}
            for gpu, (rate, p95_ms) in SPEEDS.items()
        }
        profile = {"version": 1, "gpu_memory_gb": memory_gb, "gpu_types": types}
        (tmp_path / "chat.yaml").write_text(yaml.safe_dump(profile))
        pools = [{"gpus": 8, "purchase": "on-demand"} | pool for pool in hardware]
        sites = [
            site("texas", location=DALLAS, timezone="America/Chicago", pools=pools),
            site("virginia", location=ASHBURN, rtt_ms={"brazil": 120}, pools=pools),
            site("brazil", timezone="America/Sao_Paulo"),
        ]
        chat = {"name": "chat", "home": "texas", "slo": {"p95_ms": 2000}, "profile": "chat.yaml"} | endpoint
        (tmp_path / "fleet.yaml").write_text(yaml.safe_dump({"version": 1, "sites": sites, "endpoints": [chat]}))
        return load_fleet(tmp_path / "fleet.yaml")

    return fleet


def pool_of(fleet, name="texas"):
    return choose_pool(fleet, fleet.endpoints[0], fleet.site(name)).pool.name


def test_a_stored_fleet_needs_no_profile_file(fleet):
    read = fleet(replicas={"min": 2})
    assert Fleet.model_validate_json(read.model_dump_json()) == read
    assert (read.endpoints[0].replicas.max, read.endpoints[0].profile.gpu_memory_gb) == (2, 16)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sites": ["virgina"]}, r"fleet.yaml.*\d+.*Did you mean 'virginia'"),
        ({"pools": {"texas": "h10"}}, "Did you mean 'h100'"),
        ({"name": "Chat"}, "cannot name a Kubernetes object"),
        ({"replicas": {"max": 11}}, "at most 10"),
        ({"profile": "absent.yaml"}, "absent.yaml"),
        ({"router": {"type": "httproute", "site": "texas", "name": "r", "backends": {}}}, "no entry for texas"),
    ],
)
def test_a_mistake_is_named(fleet, changes, cause):
    with pytest.raises(InputError, match=cause):
        fleet(**changes)


def test_the_pool_is_the_cheapest_per_request_that_meets_the_slo(fleet):
    assert pool_of(fleet()) == "l4"
    assert pool_of(fleet(memory_gb=30)) == "l40s"
    tight = fleet(slo={"p95_ms": 720})
    assert (pool_of(tight), pool_of(tight, "virginia")) == ("l40s", "h100")
    with pytest.raises(InputError, match="h100 would take 300 ms at p95, over the SLO of 200"):
        pool_of(fleet(slo={"p95_ms": 200}))


def test_energy_decides_between_pools_that_cost_the_same_to_rent(fleet):
    assert pool_of(fleet(hardware=[POOLS[0] | {"usd_per_gpu_hour": 4}, POOLS[2]])) == "l4"
    assert pool_of(fleet(hardware=[POOLS[2] | {"watts_per_gpu": 200}, POOLS[0] | {"usd_per_gpu_hour": 4}])) == "h100"


def test_round_trips_are_stated_estimated_or_unknown(fleet):
    def trips(*users):
        read = fleet(users=list(users))
        return [users_rtt_ms(read, read.endpoints[0], one) for one in read.sites]

    assert trips() == [0, pytest.approx(39, abs=1), None]
    assert trips({"site": "brazil"}) == [None, 120, 0]
    assert trips({"site": "virginia", "share": 97}, {"site": "brazil", "share": 3})[1] == 0
    assert trips({"site": "virginia", "share": 90}, {"site": "brazil", "share": 10})[1] == 120
    assert list(map(continent_of, fleet().sites)) == ["north-america", None, "south-america"]
