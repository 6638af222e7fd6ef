"""Small manifests of each kind of workload."""


def pods(gpus, name="main", image="any", script="true"):
    container = {"name": name, "image": image, "command": ["sh", "-c", script]}
    container |= {"resources": {"limits": {"nvidia.com/gpu": gpus}}} if gpus else {}
    return {"spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 5, "containers": [container]}}


def _manifest(api_version, kind, metadata, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata or {}, "spec": spec}


def job(template, metadata=None, **spec):
    return _manifest("batch/v1", "Job", metadata, {"template": template, **spec})


def job_set(*jobs, metadata=None):
    """Each job is its replicas, its parallelism and its pod template."""
    listed = [
        {"name": f"set{number}", "replicas": replicas, "template": {"spec": spec}}
        for number, (replicas, count, template) in enumerate(jobs)
        for spec in [{"parallelism": count, "completions": count, "backoffLimit": 0, "template": template}]
    ]
    return _manifest("jobset.x-k8s.io/v1alpha2", "JobSet", metadata, {"replicatedJobs": listed})


def pytorch_job(template, workers):
    roles = {"Worker": {"replicas": workers, "template": template}, "Master": {"template": template}}
    return _manifest("kubeflow.org/v1", "PyTorchJob", None, {"pytorchReplicaSpecs": roles})


def ray_job(template, autoscaled=False, **group):
    cluster = {
        "enableInTreeAutoscaling": autoscaled,
        "headGroupSpec": {"template": pods(0)},
        "workerGroupSpecs": [{"groupName": "gpus", "template": template, **group}],
    }
    return _manifest("ray.io/v1", "RayJob", None, {"entrypoint": "python tune.py", "rayClusterSpec": cluster})
