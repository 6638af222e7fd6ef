"""What the tests of workloads with several pods share."""

from slackwater.batch.workloads.kinds import JOB
from slackwater.kube.objects import SERVICE
from testkit.tools import wait_for
from testkit.workloads import pods
from tests.cluster.pod_jobs import job_pods

MEET = """
trap 'sleep 1; echo "slackwater-progress: 0.25"; exit 143' TERM
mkdir /tmp/www
if [ $PET_NODE_RANK = 0 ]; then
  echo "rank 0 of $PET_NNODES has $PET_NPROC_PER_NODE GPUs" > /tmp/www/index.html
  httpd -f -v -p $PET_MASTER_PORT -h /tmp/www 2> /tmp/visits &
  until grep -qs response:200 /tmp/visits; do sleep 0.2; done
  echo "rank 0 was found"
else
  until timeout 2 wget -qO- http://$PET_MASTER_ADDR:$PET_MASTER_PORT/; do sleep 0.2; done
fi
"""
"""Rank 1 finds rank 0 as torchrun would."""
THEN_WAIT_IN_THE_FIRST_RUN = MEET + '[ "$SLACKWATER_RUN" != 1 ] || { sleep 600 & wait $!; }'


def template(image, script="true", gpus=0):
    return pods(gpus, image=image, script=script)


def holding_gpus(clusters):
    return [pod.metadata.name for _, pod in job_pods(clusters) if pod.status.phase in ("Pending", "Running")]


def wait_until_nothing_is_left(clusters):
    def is_clean(region):
        return not any(region.cluster().list(kind, region.namespace) for kind in (JOB.resource, SERVICE))

    wait_for(lambda: not job_pods(clusters) and all(map(is_clean, clusters.values())), "the workload to be removed")
