import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.clusters.extender.advisor import SchedulingAdvisor
from slackwater.clusters.extender.preferences import preferences_of
from slackwater.clusters.extender.protocol import read_call
from slackwater.config import Policy
from slackwater.kube.energy_signals import ScoringPolicy
from testkit.projects import HOUR, T0
from tests.clusters.extender.support import node, pod, signal

TOLERANT, SLO, GRAVITY = "llm.migration.tolerant", "llm.slo.latency_p95_ms", "llm.data-gravity"


def advise(signals, nodes=None, asking=None, now=T0):
    """Scores and filter reasons, equal for both request forms. By default each region has a node of its name."""
    nodes = nodes or [node(name, name) for name in signals]
    advisor, names = SchedulingAdvisor(lambda: now), [one["metadata"]["name"] for one in nodes]
    advisor.see_nodes(dict(zip(names, nodes, strict=True)))
    advisor.see_signals({name: signal(name, **spec) for name, spec in signals.items()})
    forms = [{"NodeNames": names, "Nodes": None}, {"NodeNames": None, "Nodes": {"items": nodes}}]
    calls = [read_call(json.dumps({"Pod": asking or pod()} | form).encode()) for form in forms]
    by_name, whole = [(dict(zip(names, advisor.prioritize(c), strict=True)), advisor.filter(c)) for c in calls]
    assert by_name == whole
    return by_name


def best(*arguments, **more):
    return [name for name, score in advise(*arguments, **more)[0].items() if score == 10]


def priced(price, **more):
    return {"priceUsdPerMWh": price, **more}


def pools(**by_name):
    """One region, and a node in each of its pools."""
    specs = [{"name": name, "nodeSelector": {"pool": name}, "wattsPerGpu": 700} | p for name, p in by_name.items()]
    return {"texas": priced(50, local=True, pools=specs)}, [node(name, labels={"pool": name}) for name in by_name]


def test_the_four_fields_alone_rank_regions_and_a_spike_does_not_flatten_the_rest():
    rest = {"carbonGCO2PerKWh": 400, "stressLevel": "low", "timestamp": T0.isoformat()}
    signals = {name: priced(price, **rest) for name, price in {"a": -15, "b": 0, "c": 40, "d": 5000}.items()}
    assert advise(signals) == ({"a": 10, "b": 7, "c": 5, "d": 0}, {})


def test_labels_alone_rank_nodes_and_the_annotation_holds_a_negative_price():
    price = "power.price.usd_per_mwh"
    nodes = [
        node("negative", labels={price: "0"}, annotations={price: "-8.5"}),
        node("free", labels={price: "0"}),
        node("dear", labels={price: "80.5", "power.stress": "high"}),
        node("nonsense", labels={price: "NaN", "power.stress": "dire", "gpu.power.watts": "0"}),
    ]
    scores, failed = advise({}, nodes, pod({TOLERANT: "true"}))
    assert scores["negative"] > scores["free"] > scores["nonsense"]
    assert list(failed) == ["dear"]


@pytest.mark.parametrize("prices", [(20, 90), (300, 900), (-50, -20)])
def test_an_unknown_price_is_not_taken_for_zero(prices):
    assert best({"cheap": priced(prices[0]), "dear": priced(prices[1]), "silent": {}}) == ["cheap"]


def test_an_expired_signal_and_the_labels_published_with_it_are_ignored():
    signals = {
        "old": priced(1, stressLevel="high", expiresAt=(T0 + HOUR).isoformat()),
        "by-hand": priced(10, timestamp=T0.isoformat()),
        "timeless": priced(30),
    }
    published = {"slackwater.energy/region": "old", "power.price.usd_per_mwh": "1", "power.stress": "high"}
    nodes = [node("old", "old", labels=published), node("by-hand", "by-hand"), node("timeless", "timeless")]
    tolerant = pod({TOLERANT: "true"})
    assert list(advise(signals, nodes, tolerant)[1]) == ["old"]
    assert advise(signals, nodes, tolerant, T0 + HOUR)[1] == {}
    assert best(signals, nodes, now=T0 + HOUR) == ["by-hand"]
    assert best(signals, nodes, now=T0 + 6 * HOUR) == ["timeless"]


def test_the_policy_weighs_price_against_carbon_and_a_renter_pays_no_power():
    def winner(cheap=None, **weights):
        dirty = priced(20, carbonGCO2PerKWh=800, scoring=weights, **cheap or {})
        return best({"cheap": dirty, "clean": priced(60, carbonGCO2PerKWh=50)})

    assert winner(carbonWeight=0) == ["cheap"]
    assert winner(costWeight=0.1, carbonWeight=0.9) == ["clean"]
    assert winner({"pue": 4}, carbonWeight=0) == ["clean"]
    assert best({"rented": priced(900, energy="included"), "owned": priced(20)}) == ["rented"]


def test_cost_is_per_inference_by_the_endpoints_profile_or_else_the_types_speed():
    def pool(usd, speed, chat):
        return {"usdPerGpuHour": usd, "speed": speed, "endpoints": {"default/chat": {"speed": chat}}}

    fleet = pools(h100=pool(4, speed=3, chat=1200), a100=pool(2, speed=1, chat=1000))
    assert best(*fleet) == ["h100"]
    assert best(*fleet, pod(labels={"inference.llmkube.dev/service": "chat"})) == ["a100"]
    assert best(*fleet, pod(ownerReferences=[{"kind": "ReplicaSet", "name": "chat-5d9c7b"}])) == ["a100"]


def test_spot_wins_on_price_unless_it_is_often_lost_or_the_pod_cannot_move():
    def winner(asking=None, **spot):
        offers = {"usdPerGpuHour": 2.2, "purchase": "spot", "preemptionsPerHour": 0.05} | spot
        return best(*pools(spot=offers, steady={"usdPerGpuHour": 3, "purchase": "on-demand"}), asking)

    assert winner() == ["spot"]
    assert winner(preemptionsPerHour=2) == winner(spotAvailable=False) == winner(usdPerGpuHour=None) == ["steady"]
    assert winner(pod({TOLERANT: "false"})) == winner(pod({SLO: "500"})) == ["steady"]


def test_a_pods_gpus_are_counted_as_the_scheduler_counts_them():
    asking, limits = pod(gpus=1), lambda count: {"resources": {"limits": {"nvidia.com/gpu": count}}}
    asking["spec"]["initContainers"] = [limits("2") | {"restartPolicy": "Always"}, limits("4")]
    call = read_call(json.dumps({"Pod": asking, "NodeNames": []}).encode())
    assert preferences_of(call.pod).resources == (("nvidia.com/gpu", 6),)


def test_a_pod_with_no_gpu_is_not_drawn_to_the_gpu_nodes():
    signals, nodes = pools(small={"usdPerGpuHour": 1}, large={"usdPerGpuHour": 4})
    assert "cpu" in best(signals, [*nodes, node("cpu", gpus=0)], pod(gpus=0))


def test_large_data_and_a_migration_penalty_keep_a_pod_at_home():
    signals = {"home": priced(90, local=True), "away": priced(30)}
    assert best(signals) == best(signals, asking=pod({GRAVITY: "small"})) == ["away"]
    assert best(signals, asking=pod({GRAVITY: " Large "})) == ["home"]
    assert best(signals, asking=pod({GRAVITY: "large", "llm.data-region": "away"})) == ["away"]
    assert best(signals | {"away": priced(30, scoring={"migrationPenaltyUsd": 1})}) == ["home"]


def test_a_tight_slo_outweighs_a_saving_and_one_that_is_broken_rules_a_node_out():
    signals = {"near": priced(60, local=True, stressLevel="low", rttMs={"far": 70}), "far": priced(30)}
    assert best(signals, asking=pod({SLO: "5000"})) == ["far"]
    assert advise(signals, asking=pod({SLO: "100"})) == ({"near": 10, "far": 0}, {})
    signals["near"]["stressLevel"] = "high"
    _, failed = advise(signals, asking=pod({SLO: "50", TOLERANT: "true"}))
    assert failed == {"far": "its latency of 70 ms is over the pod's SLO of 50 ms"}


def test_an_slo_that_no_node_is_known_to_meet_rules_none_out():
    fleet = pools(measured={"endpoints": {"default/chat": {"latencyMs": 600}}}, unmeasured={})
    assert advise(*fleet, pod({SLO: "500"}, labels={"inference.llmkube.dev/service": "chat"}))[1] == {}


def test_only_a_tolerant_pod_is_kept_off_stress_and_never_off_every_node():
    signals = {"stressed": priced(10, stressLevel="high"), "calm": priced(90), "worse": priced(50, stressLevel="high")}
    assert list(advise(signals, asking=pod({TOLERANT: "True"}))[1]) == ["stressed", "worse"]
    assert advise(signals)[1] == advise(signals, asking=pod({TOLERANT: "false"}))[1] == {}
    del signals["calm"]
    assert advise(signals, asking=pod({TOLERANT: "true"})) == ({"stressed": 10, "worse": 0}, {})


def test_a_signal_that_makes_no_sense_spoils_no_other():
    assert best({"bad": priced("cheap"), "good": priced(20), "dear": priced(99)}) == ["good"]


def test_hand_written_signals_are_scored_by_the_default_policy():
    policy, default = Policy(version=1), ScoringPolicy()
    weights, own = policy.endpoints.weights, policy.extender
    assert (default.latency_weight, default.cost_weight, default.carbon_weight) == tuple(dict(weights).values())
    assert default.model_dump(include=set(dict(own))) == own.model_dump(include=set(dict(default)))
    assert default.pod_lifetime_seconds == own.pod_lifetime.total_seconds()
    assert default.lost_per_preemption_seconds == own.lost_per_preemption.total_seconds()


AMOUNTS = st.none() | st.sampled_from([0, 1e-9, 1, 60, 1e12])
WORDS = st.sampled_from(["true", "false", "large", "a", "0", "-1", "50", "1e999", "nan", "", "high", "1e-320"])
POOLS = st.fixed_dictionaries(
    {"name": st.just("p"), "purchase": st.sampled_from(["spot", "owned"])}
    | dict.fromkeys(["usdPerGpuHour", "wattsPerGpu", "speed", "preemptionsPerHour"], AMOUNTS)
)
SPECS = st.fixed_dictionaries(
    {
        "priceUsdPerMWh": AMOUNTS | st.just(-1e12),
        "carbonGCO2PerKWh": AMOUNTS,
        "stressLevel": st.sampled_from([None, "low", "high"]),
        "local": st.booleans(),
        "energy": st.sampled_from(["metered", "included"]),
        "rttMs": st.dictionaries(st.sampled_from("abc"), st.just(70)),
        "pools": st.lists(POOLS, max_size=1),
    }
)
LABELS = st.dictionaries(st.sampled_from(["power.price.usd_per_mwh", "power.stress", "gpu.power.watts"]), WORDS)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.sampled_from("abc"), SPECS),
    st.lists(st.tuples(st.sampled_from("abcd"), LABELS), min_size=1, max_size=4),
    st.dictionaries(st.sampled_from([TOLERANT, SLO, GRAVITY, "llm.data-region"]), WORDS),
)
def test_whatever_is_said_some_node_passes_and_scores_are_whole_from_0_to_10(signals, locations, annotations):
    nodes = [node(f"n{at}", region, labels=labels) for at, (region, labels) in enumerate(locations)]
    scores, failed = advise(signals, nodes, pod(annotations))
    assert all(type(score) is int and 0 <= score <= 10 for score in scores.values())
    assert max(score for name, score in scores.items() if name not in failed) == 10
