from typer.testing import CliRunner

from slackwater.cli import app
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.records import JournalLine, Migration
from slackwater.endpoints.records import EndpointDecision
from slackwater.endpoints.store import replicas
from testkit.projects import Project, site


def test_status_and_explain_show_where_an_endpoint_serves_and_each_step_of_its_move(tmp_path):
    project = Project(tmp_path, now=None)
    chat = {"name": "chat", "home": "texas", "sites": ["virginia"], "slo": {"p95_ms": 900}}
    project.write_fleet(site("texas"), site("virginia"), endpoints=[chat])
    now = project.clock()
    warm = JournalLine(step="warm", site="virginia", started_at=now, ok=True, detail="2 replicas answered.")
    move = {"source": "texas", "target": "virginia", "move_class": "safe", "reason": "", "steps": (100,)}
    made = {"topic": "move", "action": "move", "reason": "The price is high.", "runner_up": "stay"}
    with project.store.write() as tx:
        replicas.save_seen(tx, "chat", "virginia", 2, 1, now)
        replicas.save_decision(tx, EndpointDecision(endpoint="chat", made_at=now, **made))
        ended = Migration(id="m1", endpoint="chat", started_at=now, ended_at=now, state="moved", journal=[warm], **move)
        moves.save_migration(tx, ended)

    def run(*arguments):
        return CliRunner().invoke(app, [*arguments, "--home", str(tmp_path)])

    status = " ".join(run("status").output.split())
    assert f"Store: {project.store.name}" in status
    assert "chat texas virginia texas not seen, virginia 1/2 texas to virginia: moved" in status
    explained = run("explain", "--endpoint", "chat").output
    expected = ("serves at virginia", "The price is high.", "runner-up: stay", "warm at virginia: ok. 2 replicas")
    assert [text for text in expected if text not in explained] == []
    assert "Did you mean 'chat'" in str(run("explain", "--endpoint", "caht").exception)
    assert "Give a JOB" in str(run("explain").exception)
