"""`slackwater profile`: measure an endpoint on one GPU type."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from slackwater.cli.server_options import Concurrency, KeyVariable, Server, Timeout, Wait, note, seconds
from slackwater.common.times import format_duration

if TYPE_CHECKING:
    from slackwater.batch.inference.power import PowerMeter
    from slackwater.config.profiles import Performance


def profile(
    server: Server,
    gpu: Annotated[str, typer.Option("--gpu", metavar="TYPE", help="The GPU type, as fleet.yaml names it.")],
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The profile to create or add to.")],
    gpu_memory_gb: Annotated[
        float | None, typer.Option("--gpu-memory-gb", metavar="GB", help="Needed on each GPU. A new profile needs it.")
    ] = None,
    memory_gb: Annotated[float | None, typer.Option("--memory-gb", metavar="GB", help="Host memory needed.")] = None,
    gpus: Annotated[int, typer.Option("--gpus", metavar="N", min=1, max=1024, help="GPUs behind the endpoint.")] = 1,
    model: Annotated[
        str | None, typer.Option("--model", metavar="NAME", help="Default: the requests', or the server's only one.")
    ] = None,
    requests: Annotated[
        str | None,
        typer.Option(
            "--requests", metavar="FILE", help="OpenAI batch JSONL, of which 64 MB are used. Default: generated."
        ),
    ] = None,
    max_tokens: Annotated[
        int, typer.Option("--max-tokens", metavar="N", min=1, max=100_000, help="For each generated prompt.")
    ] = 128,
    concurrency: Concurrency = 16,
    duration: Annotated[
        str,
        typer.Option("--duration", metavar="TIME", help="The load lasts this long, and until 20 replies have come."),
    ] = "2m",
    metrics_url: Annotated[
        str | None, typer.Option("--metrics-url", metavar="URL", help="dcgm-exporter's /metrics on the server's node.")
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="ID", help="The index or UUID of a GPU in use, where the node has others."),
    ] = None,
    timeout: Timeout = "10m",
    wait: Wait = "15m",
    api_key_env: KeyVariable = None,
) -> None:
    """Measure an OpenAI-compatible endpoint's speed and power, and write them to a profile."""
    import asyncio

    from slackwater.batch.inference.api import ServerAddress
    from slackwater.batch.inference.batch_file import BatchFile
    from slackwater.batch.inference.measure import LoadTest, measure
    from slackwater.batch.inference.profile_file import ProfileUpdate
    from slackwater.batch.inference.storage import StorageLocation

    load = LoadTest(
        server=ServerAddress.of(server, api_key_env),
        model=model,
        sample=BatchFile(StorageLocation.at(requests)) if requests else None,
        max_tokens=max_tokens,
        concurrency=concurrency,
        seconds=seconds(duration, "--duration", at_least=1),
        timeout_seconds=seconds(timeout, "--timeout", at_least=1),
        wait_seconds=seconds(wait, "--wait"),
        gpus=gpus,
    )
    update = ProfileUpdate(out, gpu.strip(), load.workload, gpu_memory_gb, memory_gb)
    update.check(model)
    meter = _meter(load.server.base, metrics_url, gpu, gpus, device or [])
    model, measured = asyncio.run(measure(load, meter, update.check, note))
    typer.echo(_describe(f"{model} on {gpus} x {gpu}", measured))
    update.write(model, measured)
    typer.echo(f"Wrote {out}.")


def _meter(server: str, metrics_url: str | None, gpu: str, gpus: int, devices: list[str]) -> "PowerMeter | None":
    from slackwater.batch.inference.power import NoTelemetry, dcgm_meter, nvml_meter

    if metrics_url:
        return dcgm_meter(metrics_url, gpus, devices)
    try:
        if not devices and urlsplit(server).hostname not in ("localhost", "127.0.0.1", "::1"):
            raise NoTelemetry("the server is on another machine, and no --metrics-url was given.")
        return nvml_meter(gpu, gpus, devices)
    except NoTelemetry as reason:
        note(f"power is not measured: {reason}")
        return None


def _describe(title: str, measured: "Performance") -> str:
    already_up = "" if measured.cold_start else " (first reply only: the server was already up)"
    power = f"{measured.watts_per_gpu:g} W per GPU ({measured.power_source})" if measured.watts_per_gpu else None
    return (
        f"{title}, {measured.concurrency} requests at once\n"
        f"  throughput  {measured.tokens_per_second:g} tokens/s, {measured.requests_per_second:g} requests/s\n"
        f"  p95         {measured.p95_ms:g} ms\n"
        f"  warm-up     {format_duration(measured.warmup)}{already_up}\n"
        f"  power       {power or 'not measured'}"
    )
