from slackwater.config import load_policy
from slackwater.config.policy import Weights
from slackwater.evaluation.review.proposal import propose
from slackwater.evaluation.review.store import StoredReview, save_review
from slackwater_airflow.tasks.reviews import review_id

DAG = "slackwater_weekly_review"


def test_the_policy_changes_once_a_person_approves(live):
    path, run, new = live.project.settings.policy_path, "to_approve", Weights(cost=0.9, carbon=0.1)
    before = path.read_bytes()
    proposal = propose(before, load_policy(path), new)
    with live.project.store.write() as tx:
        stored = StoredReview(review_id(DAG, run), live.project.clock(), "A test.", proposal.model_dump_json())
        save_review(tx, stored, "")
    live.airflow.unpause(DAG)
    try:
        live.airflow.api("POST", f"dags/{DAG}/dagRuns", {"dag_run_id": run, "logical_date": None})
        question = live.question(DAG, run)
        assert "carbon: 0.1" in live.airflow.api("GET", question)["body"]
        assert path.read_bytes() == before

        live.airflow.api("PATCH", question, {"chosen_options": ["Approve"], "params_input": {}})
        assert live.finish(DAG, run) == "success"
        assert load_policy(path).batch.weights == new
    finally:
        live.pause(DAG)
        path.write_bytes(before)
