"""`slackwater batch-infer`: an OpenAI batch as a job that can be stopped and resumed."""

import re
from fractions import Fraction
from typing import Annotated

import typer

from slackwater.batch import contract
from slackwater.cli.server_options import Concurrency, KeyVariable, Server, Timeout, Wait, note, seconds
from slackwater.errors import InputError, SlackwaterError


def batch_infer(
    source: Annotated[str, typer.Argument(metavar="INPUT", help="OpenAI batch JSONL, plain or gzip: a path or URL.")],
    out: Annotated[
        str,
        typer.Option(
            "--out", metavar="FILE", help="A path or URL. It appears only when complete. A name in .gz is compressed."
        ),
    ],
    server: Server,
    checkpoint: Annotated[
        str | None,
        typer.Option(
            "--checkpoint",
            metavar="DIR",
            envvar=contract.CHECKPOINT_VARIABLE,
            help="A path or URL for the results so far. Default: FILE.checkpoint.",
        ),
    ] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="Replaces each request's model.")] = None,
    shard: Annotated[
        str,
        typer.Option("--shard", metavar="I/N", help="Run every Nth request only. I counts from 0, like a map index."),
    ] = "0/1",
    concurrency: Concurrency = 16,
    timeout: Timeout = "10m",
    wait: Wait = "15m",
    save_every: Annotated[
        str,
        typer.Option(
            "--save-every", metavar="TIME", help="How long a result may stay unsaved. 16 MB are saved at once."
        ),
    ] = "15s",
    retry_errors: Annotated[
        bool, typer.Option("--retry-errors", help="Send again the requests whose saved result is an error.")
    ] = False,
    max_failed: Annotated[
        str,
        typer.Option(
            "--max-failed", metavar="SHARE", help="Exit with 1 if more of the requests fail, such as 5% or 0.05."
        ),
    ] = "5%",
    api_key_env: KeyVariable = None,
) -> None:
    """Run a batch against an OpenAI-compatible server. Run it again to resume."""
    from slackwater.batch.inference.stopping import Stopped, StopSignal

    # Before the slow imports: a container's first process ignores a signal that has no handler.
    stop = StopSignal.on_signals()

    from slackwater.batch.inference.api import ServerAddress
    from slackwater.batch.inference.batch import InferenceBatch, run_batch
    from slackwater.batch.inference.shard import Shard
    from slackwater.batch.inference.storage import StorageLocation

    allowed = _share(max_failed)
    job = InferenceBatch(
        source=StorageLocation.at(source),
        out=StorageLocation.at(out),
        checkpoint=StorageLocation.at(checkpoint or f"{out}.checkpoint"),
        server=ServerAddress.of(server, api_key_env),
        model=model,
        concurrency=concurrency,
        timeout_seconds=seconds(timeout, "--timeout", at_least=1),
        wait_seconds=seconds(wait, "--wait"),
        save_every_seconds=seconds(save_every, "--save-every"),
        retry_errors=retry_errors,
        shard=Shard.parse(shard),
    )
    try:
        summary = run_batch(job, stop, lambda share: print(contract.format_progress(share), flush=True), note)
    except Stopped:
        note(f"stopped. The same command resumes from {job.checkpoint.name}.")
        raise typer.Exit(stop.exit_code) from None
    total, advice = summary.succeeded + summary.failed, f"{job.out.name} says why; --retry-errors sends them again."
    if summary.succeeded:
        typer.echo(summary.tokens.describe())
    elif total:
        raise SlackwaterError(f"no request succeeded. {advice}")
    if summary.failed > allowed * total:
        counts = f"{summary.failed:,} of {total:,} requests failed"
        raise SlackwaterError(f"{counts}, and --max-failed is {max_failed}. {advice}")
    typer.echo(f"{job.out.name}: {summary.succeeded:,} succeeded, {summary.failed:,} failed.")


def _share(text: str) -> Fraction:
    match = re.fullmatch(r"(\d{1,3}(?:\.\d{1,12})?|\.\d{1,12}) ?(%?)", text.strip())
    if not match or (share := Fraction(match[1]) / (100 if match[2] else 1)) > 1:
        raise InputError(f"--max-failed must be a share from 0 to 1, such as 5% or 0.05, not {text!r}.")
    return share
