"""Taints that a controller sets for a while, which say nothing of what a node is for."""

_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "readiness.k8s.io/",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "cloud.google.com/active-node-maintenance",
    "weave.works/kured",
)


def is_transient(key: str) -> bool:
    """Whether the taint marks a node that is starting, unwell or leaving. Network and storage agents say not-ready."""
    return key.startswith(_PREFIXES) or key.endswith("not-ready")
