"""The steps of a migration, and which comes next. It follows from the record alone, so any process can carry on."""

from typing import Literal, NamedTuple

from slackwater.endpoints.migration.records import JournalLine, Migration, MigrationState

StepAction = Literal[
    "survey", "provision", "warm", "shift", "judge", "drain", "confirm", "scale", "restore", "drain-nodes", "uncordon"
]


class MigrationStep(NamedTuple):
    name: str
    action: StepAction
    site: str
    """The cluster that it runs in."""
    stage: str = ""
    percent: int = 100


def forward_steps(migration: Migration) -> list[MigrationStep]:
    """Capacity comes before traffic, and the source keeps its replicas until all of these are done."""
    target, router = migration.target, _router_site(migration)
    steps = [
        MigrationStep("survey", "survey", router, "survey"),
        MigrationStep("provision", "provision", target, "provision"),
        MigrationStep("warm", "warm", target, "warm"),
    ]
    for percent in migration.steps:
        steps.append(MigrationStep(f"shift-{percent}", "shift", router, "shift", percent))
        if percent < 100:
            steps.append(MigrationStep(f"judge-{percent}", "judge", target, "shift", percent))
    if not migration.settings.urgent:
        steps.append(MigrationStep("bake", "judge", target, "bake"))
    return [
        *steps,
        MigrationStep("drain", "drain", migration.source, "drain"),
        MigrationStep("verify", "warm", target, "drain"),
        MigrationStep("confirm", "confirm", router, "drain"),
    ]


def finishing_steps(migration: Migration) -> list[MigrationStep]:
    steps = [MigrationStep("scale-down", "scale", migration.source, "scale_down")]
    if migration.settings.policy.drain_nodes:
        steps.append(MigrationStep("drain-nodes", "drain-nodes", migration.source, "scale_down"))
    return steps


def rollback_steps(migration: Migration) -> list[MigrationStep]:
    """The steps that undo what was begun. Traffic is restored first, which needs only the router's cluster."""
    begun, steps = {line.step for line in migration.journal}, []
    if any(name.startswith("shift-") for name in begun):
        steps.append(MigrationStep("restore", "restore", _router_site(migration)))
        if not migration.before.weights.get(migration.target):
            steps.append(MigrationStep("drain-target", "drain", migration.target))
    return [*steps, MigrationStep("release", "scale", migration.target)] if "provision" in begun else steps


def tidying_steps(migration: Migration) -> list[MigrationStep]:
    site = abandoned_site(migration)
    return [
        MigrationStep("tidy-drain", "drain", site),
        MigrationStep("tidy-confirm", "confirm", _router_site(migration)),
        MigrationStep("tidy-scale", "scale", site),
    ]


def next_step(migration: Migration) -> MigrationStep | None:
    """The step that is due, or None if the current state has none left."""
    if migration.tidying_from is not None:
        steps = tidying_steps(migration)
    elif migration.state is MigrationState.MOVING:
        steps = forward_steps(migration)
    elif migration.state is MigrationState.FINISHING:
        steps = finishing_steps(migration)
    else:
        steps = rollback_steps(migration) if migration.state is MigrationState.ROLLING_BACK else []
    done = {line.step for line in _current_lines(migration) if line.ok}
    if migration.leftover and migration.tidying_from is None:
        steps = [step for step in steps if step.action not in ("drain", "scale", "drain-nodes")]
    return next((step for step in steps if step.name not in done), None)


def tries_of(migration: Migration, step: MigrationStep) -> list[JournalLine]:
    return [line for line in _current_lines(migration) if line.step == step.name]


def abandoned_site(migration: Migration) -> str:
    """The site whose replicas it no longer needs, or will not once it is through."""
    undone = migration.state in (MigrationState.ROLLING_BACK, MigrationState.ROLLED_BACK)
    return migration.target if undone else migration.source


def weights_at(migration: Migration, percent: int) -> dict[str, int]:
    """The earlier weights, with this part of the source's share given to the target."""
    before, source, target = migration.before.weights, migration.source, migration.target
    share = before.get(source, 0)
    moved = -(-share * percent // 100)
    return before | {source: share - moved, target: before.get(target, 0) + moved}


def _current_lines(migration: Migration) -> tuple[JournalLine, ...]:
    return migration.journal[migration.tidying_from or 0 :]


def _router_site(migration: Migration) -> str:
    router = migration.settings.endpoint.router
    assert router is not None
    return router.site
