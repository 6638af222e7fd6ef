"""Reading and changing Kubernetes clusters. The names here load no client."""

JOB_LABEL = "slackwater/job"
"""On every pod that the ledger accounts for. Its value is the job's id."""
RUN_LABEL = "slackwater/run"
"""Only on what Slackwater made: the number of the run."""
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
"""Puts a workload in a Kueue LocalQueue."""
SERVICE_LABEL = "inference.llmkube.dev/service"
"""LLMKube puts it on the pods of an InferenceService."""

STEP_ACCOUNT = "slackwater-step"
"""The service account of a migration's step pods."""
MIGRATION_LABEL = "slackwater/migration"
"""On each step pod: the id of its migration."""
CORDONED_LABEL = "slackwater/cordoned"
"""On the nodes that a migration cordoned, which are uncordoned as soon as they are needed."""
SPOT_LABELS = {
    "karpenter.sh/capacity-type": "spot",
    "eks.amazonaws.com/capacityType": "SPOT",
    "cloud.google.com/gke-spot": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
"""A node with any of these is spot capacity."""
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
MODEL_SIZE = "slackwater/model-size-gb"
"""An annotation that states the size of the weights. `slackwater doctor` believes it over the model's name."""
NODES = "slackwater/nodes"
"""An annotation whose value `external` tells `slackwater doctor` that no NodePool starts the workload's nodes."""
ACTIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"
"""A field selector for the pods that hold, or wait for, a node's resources."""
