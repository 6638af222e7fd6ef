import asyncio
import itertools
import time
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from slackwater.batch.inference import power
from slackwater.batch.inference.api import ServerAddress, ServerError
from slackwater.batch.inference.batch_file import BatchFile
from slackwater.batch.inference.measure import LoadTest, measure
from slackwater.batch.inference.power import GpuPowerSample, NoTelemetry, dcgm_meter, nvml_meter
from slackwater.batch.inference.profile_file import ProfileUpdate
from slackwater.batch.inference.storage import StorageLocation
from slackwater.cli import app
from slackwater.config.profiles import Performance, load_profile
from slackwater.errors import InputError
from tests.batch.inference.support import request, write_batch

EXISTING = """\
# Our summariser
version: 1
model: m
workload: w
gpu_memory_gb: 18  # with the KV cache
gpu_types:
  L4:
    tokens_per_second: 100
    p95_ms: 900
    warmup: 2m
    watts_per_gpu: 70
  # Borrowed for a day
  4090: {tokens_per_second: 300, p95_ms: 400, warmup: 1m}
"""


def dcgm(*cards):
    lines = [f'DCGM_FI_DEV_POWER_USAGE{{gpu="{n}",UUID="GPU-{n}",modelName="NVIDIA L4"}} {watts}' for n, watts in cards]
    return "\n".join(["# TYPE DCGM_FI_DEV_POWER_USAGE gauge", *lines, 'DCGM_FI_DEV_GPU_TEMP{gpu="0"} 55', ""])


def run(server, meter=None, **options):
    load = LoadTest(ServerAddress.of(server.url), **{"seconds": 0.05, "concurrency": 2} | options)
    return asyncio.run(measure(load, meter, lambda model: None, lambda text: None))[1]


def figures(**changes):
    return Performance(**{"tokens_per_second": 200, "p95_ms": 500, "warmup": "1s", "cold_start": True} | changes)


def test_the_command_writes_a_profile_that_loads(tmp_path, server):
    server.behave = lambda prompt: time.sleep(0.01)
    options = ["--gpu", "L4", "--gpu-memory-gb", "18", "--duration", "1s", "--concurrency", "2", "--device", "1"]
    places = [
        "--server",
        server.url,
        "--metrics-url",
        f"{server.url}/metrics",
        "--out",
        str(tmp_path / "new" / "p.yaml"),
    ]
    server.metrics = lambda: dcgm((0, 20), (1, 65 if next(scrapes) > 2 else 15))
    scrapes = itertools.count()
    result = CliRunner().invoke(app, ["profile", *options, *places], catch_exceptions=False)
    profile = load_profile(tmp_path / "new" / "p.yaml")
    entry = profile.on("L4")
    assert (profile.model, profile.gpu_memory_gb, entry.cold_start) == ("m", 18, False)
    assert (entry.watts_per_gpu, entry.power_source) == (65, "dcgm")  # the stale 15 W is left out
    assert entry.tokens_per_second == pytest.approx(10 * entry.requests_per_second, rel=0.01)
    assert entry.requests_per_second <= 200
    assert "the server was already up" in result.stdout


def test_p95_shows_the_slow_tenth(server):
    server.behave = lambda prompt: time.sleep(0.1) if len(server.prompts) % 10 == 0 else None
    assert run(server, concurrency=1).p95_ms >= 100


def test_warm_up_lasts_until_the_first_real_reply(server):
    server.behave = lambda prompt: (503, "Loading model") if len(server.prompts) < 2 else None
    measured = run(server)
    assert measured.cold_start
    assert measured.warmup >= timedelta(seconds=1)


def test_a_reading_that_never_moves_is_not_taken_for_power_under_load(server):
    server.metrics = lambda: dcgm((0, 15))
    assert run(server, dcgm_meter(f"{server.url}/metrics", 1, []), seconds=0.2).watts_per_gpu is None


def test_ones_own_embedding_requests_count_input_tokens(server, tmp_path):
    server.behave = lambda prompt: (200, {"data": [], "usage": {"prompt_tokens": 7, "completion_tokens": 0}})
    path = write_batch(tmp_path / "in", [request("a", url="/v1/embeddings"), "oops"])
    measured = run(server, sample=BatchFile(StorageLocation.at(str(path))))
    assert measured.tokens_per_second == pytest.approx(7 * measured.requests_per_second, rel=0.01)
    assert {path for path, _, _ in server.seen} == {"/v1/embeddings"}


@pytest.mark.parametrize(("reply", "cause"), [((500, "oom"), "requests failed"), ((200, {"choices": []}), "no token")])
def test_figures_that_would_mislead_are_refused(server, reply, cause):
    server.behave = lambda prompt: reply if len(server.prompts) % 3 == 0 else None
    with pytest.raises(ServerError, match=cause):
        run(server, concurrency=1)


def test_a_server_with_several_models_needs_one_named(server):
    server.models = ["m", "n"]
    with pytest.raises(InputError, match="Choose from: m, n"):
        run(server)


def test_a_shared_card_counts_once_and_a_blank_reading_is_unknown(server):
    server.metrics = lambda: dcgm((0, 60), (0, 60), (0, 60), (1, 40))
    meter = dcgm_meter(f"{server.url}/metrics", 2, [])
    assert meter.read() == 50
    server.metrics = lambda: dcgm((0, 60), (1, 140737488355328))
    assert meter.read() is None


@pytest.mark.parametrize(
    ("text", "cause"), [(dcgm((0, 60), (1, 40)), "Say which with --device"), ("up 1", "no reading")]
)
def test_metrics_that_do_not_single_out_the_endpoints_gpus_are_refused(server, text, cause):
    server.metrics = lambda: text
    with pytest.raises(InputError, match=cause):
        dcgm_meter(f"{server.url}/metrics", 1, [])


def test_a_local_card_of_another_type_is_not_measured(monkeypatch):
    monkeypatch.setattr(power, "_nvml_cards", lambda: [GpuPowerSample("0", "GPU-0", "NVIDIA L40S", 210)])
    assert nvml_meter("l40s", 1, []).read() == 210
    with pytest.raises(NoTelemetry, match="no GPU named L4"):
        nvml_meter("L4", 1, [])


@pytest.mark.parametrize(
    ("gpu", "types"), [("H100", ["L4", "4090", "H100"]), ("l4", ["L4", "4090"]), ("4090", ["L4", "4090"])]
)
def test_one_type_is_added_or_replaced_and_the_rest_is_kept(tmp_path, gpu, types):
    (path := tmp_path / "p.yaml").write_text(EXISTING)
    before = load_profile(path)
    ProfileUpdate(path, gpu, "w").write("m", figures())
    after = load_profile(path)
    assert list(after.gpu_types) == types
    assert after.on(gpu) == figures()
    assert all(after.on(name) == before.on(name) for name in types if name != gpu.upper())
    assert all(comment in path.read_text() for comment in ("# Our summariser", "# with the KV", "# Borrowed"))


def test_figures_that_another_type_shares_by_an_anchor_are_not_overwritten(tmp_path):
    (path := tmp_path / "p.yaml").write_text(shared := EXISTING.replace("L4:", "L4: &small") + "  T4: *small\n")
    with pytest.raises(InputError, match=r"p\.yaml: cannot be rewritten"):
        ProfileUpdate(path, "L4", "w").write("m", figures())
    assert path.read_text() == shared


def test_a_warm_server_does_not_erase_a_known_start_up_time(tmp_path):
    (path := tmp_path / "p.yaml").write_text(EXISTING)
    ProfileUpdate(path, "L4", "w").write("m", figures(cold_start=False))
    assert load_profile(path).on("L4").warmup == timedelta(minutes=2)


@pytest.mark.parametrize(
    ("name", "model", "options", "cause"),
    [
        ("p.yaml", "other", {}, "measured with the model 'm'"),
        ("p.yaml", "m", {"workload": "other"}, "measured with the workload 'w'"),
        ("p.yaml", "m", {"memory_gb": -1}, "memory_gb: should be greater than 0"),
        ("new.yaml", "m", {}, "needs --gpu-memory-gb"),
    ],
)
def test_what_could_not_be_written_is_refused_before_measuring(tmp_path, name, model, options, cause):
    (tmp_path / "p.yaml").write_text(EXISTING)
    with pytest.raises(InputError, match=cause):
        ProfileUpdate(tmp_path / name, "H100", **{"workload": "w"} | options).check(model)
    assert [path.read_text() for path in tmp_path.iterdir()] == [EXISTING]
