from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from slackwater.common import tracing
from tests.endpoints.watching import Watching, endpoint


@pytest.fixture
def exported(monkeypatch):
    """A process can be given its tracer only once, so this one is given to the module."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing, "_tracer", provider.get_tracer("test"))
    return exporter.get_finished_spans


def test_decisions_are_children_of_the_tasks_span_and_give_their_reasons(tmp_path, exported):
    project = Watching(tmp_path).set_up(endpoint())
    project.day_ahead(texas=[90, 90, 10])
    with tracing._tracer.start_as_current_span("task") as task:
        entry = project.submit("job", gpus=2)
        project.ledger.replan()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(tracing.carried(project.watch)).result()

    admission, plan, watch, _ = exported()
    assert [span.name for span in exported()[:3]] == ["slackwater.admission", "slackwater.plan", "slackwater.watch"]
    assert {span.parent.span_id for span in (admission, plan, watch)} == {task.get_span_context().span_id}
    assert admission.attributes["slackwater.reason"] == project.ledger.reason("job")
    assert admission.attributes["slackwater.start"] == entry.placement.start.isoformat()
    assert plan.attributes["slackwater.waiting"] == 1
    assert [event.attributes["slackwater.reason"] for event in watch.events] == [project.said()[0].reason]


def test_no_span_is_made_outside_one_that_is_recorded(tmp_path, exported):
    Watching(tmp_path).set_up(endpoint()).submit("job", gpus=2)
    assert exported() == ()
