"""Prepares documents, embeds them in shards and builds an index, all by 08:00. The shards get the cheapest hours."""

from airflow.sdk import DAG, chain, task

from slackwater_airflow import ShiftedPodOperator

PIPELINE = {
    "image": "registry.example/indexer:3",
    "deadline": '{{ macros.slackwater.next_time(dag_run.run_after, "08:00", "America/Chicago") }}',
    "home": "texas",
}

with DAG(dag_id="nightly_index", schedule="0 17 * * *", default_args=PIPELINE, doc_md=__doc__):

    @task
    def split() -> list[list[str]]:
        return [["--shard", str(number)] for number in range(8)]

    prepare = ShiftedPodOperator(task_id="prepare", cmds=["prepare"], gpus=1, duration="30m")
    shards = split()
    embed = ShiftedPodOperator.partial(task_id="embed", cmds=["embed"], gpus=1, duration="2h").expand(arguments=shards)
    index = ShiftedPodOperator(task_id="index", cmds=["index"], gpus=2, duration="1h")
    chain(prepare, shards, embed, index)
