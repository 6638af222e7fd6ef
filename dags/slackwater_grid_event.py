"""Enters a grid event that came by phone or mail: stress, a power limit or a surcharge. Waiting jobs are planned again.

To change an event, run this again under its name. To end it early, give its name and tick **End it now**.
"""

from airflow.sdk import DAG, Param, task

from slackwater_airflow.assets import SIGNALS
from slackwater_airflow.dags import record_grid_event

TEXT, AMOUNT = ["string", "null"], ["number", "null"]
FORM = {
    "name": Param(None, type=TEXT, title="Name", description="To change or end it by. Blank takes the run's id."),
    "site": Param(None, type=TEXT, title="Site", description="As fleet.yaml names it. A power limit needs one."),
    "zone": Param(None, type=TEXT, title="Zone", description="In place of a site, for all the sites on a grid."),
    "start": Param(None, type=TEXT, format="date-time", title="Start", description="Blank is now."),
    "duration": Param("1h", type="string", title="Duration", description="Such as 90m or 4h. At most 31d."),
    "stress": Param("high", type=TEXT, enum=["low", "medium", "high", None], title="Stress"),
    "limit_kw": Param(None, type=AMOUNT, minimum=0, title="Power limit, in kW"),
    "surcharge_usd_per_mwh": Param(
        None, type=AMOUNT, minimum=0, title="Surcharge, in USD/MWh", description="Added to the whole zone's price."
    ),
    "reason": Param(None, type=TEXT, maxLength=300, title="Reason"),
    "end_now": Param(False, type="boolean", title="End it now"),
}

with DAG(dag_id="slackwater_grid_event", schedule=None, params=FORM, tags=["slackwater"], doc_md=__doc__):
    task(task_id="record", outlets=[SIGNALS])(record_grid_event)()
