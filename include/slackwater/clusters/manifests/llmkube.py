"""An endpoint as LLMKube's Model and InferenceService."""

import math

from slackwater.clusters.manifests.objects import disruption_budget, manifest, stated
from slackwater.common.fields import NestedError
from slackwater.config import Pool, Site
from slackwater.config.endpoints import Endpoint
from slackwater.config.models import ServedModel
from slackwater.endpoints.hardware import PoolFit
from slackwater.endpoints.holding import UNREADY_UNTIL_FIELD
from slackwater.kube import MODEL_SIZE, NODES, SERVICE_LABEL
from slackwater.kube.disruption import ends_by_itself, protection
from slackwater.kube.objects import INFERENCE_SERVICE, MODEL, Manifest

MAX_GPUS = 8
_ACCELERATORS = {"nvidia": "cuda", "amd": "rocm", "intel": "intel"}


def model_object(endpoint: Endpoint, model: ServedModel, fit: PoolFit) -> Manifest:
    spec = stated(
        source=model.repository or model.source,
        files=list(model.files),
        sha256=model.sha256,
        sourceSecretRef=stated(name=model.source_secret),
        format=model.format or ("gguf" if model.runtime == "llamacpp" else "safetensors"),
        quantization=model.quantization,
        hardware=_hardware(endpoint, fit),
    )
    found = manifest(MODEL, endpoint.name, endpoint.namespace, spec=spec)
    if model.size_gb:
        found["metadata"]["annotations"] = {MODEL_SIZE: f"{model.size_gb:g}"}
    return found


def service_object(endpoint: Endpoint, model: ServedModel, site: Site, fit: PoolFit) -> Manifest:
    """The InferenceService. It omits `replicas`, so applying it again undoes no scaling and no migration."""
    if fit.gpus > MAX_GPUS:
        raise NestedError((("gpus",), f"LLMKube gives a replica at most {MAX_GPUS} GPUs, not {fit.gpus}."))
    memory_gb = model.memory_gb or (endpoint.profile.memory_gb if endpoint.profile else None)
    cpu = f"{math.ceil(model.cpus * 1000)}m" if model.cpus else None
    no_warmup = model.runtime == "llamacpp" and endpoint.scaling and endpoint.scaling.no_warmup
    spec = stated(
        modelRef=endpoint.name,
        runtime=model.runtime,
        image=model.image,
        skipModelInit=model.is_whole_repository or None,
        modelCache=_cache(model),
        contextSize=model.context_size,
        noWarmup=no_warmup or None,
        extraArgs=list(model.extra_args),
        endpoint={"port": endpoint.port},
        resources=stated(gpu=fit.gpus or None, cpu=cpu, memory=_quantity(memory_gb), ephemeralStorage=_disk(model)),
        nodeSelector=fit.pool.node_selector if fit.gpus else None,
        tolerations=tolerations(fit.pool) if fit.gpus else None,
        # LLMKube's own protection is a "true" that stays on the pods' template. A duration ends by itself.
        disruption={"protectStartup": False},
        podAnnotations=protection(model.load_time, site.karpenter) if ends_by_itself(site.karpenter) else None,
    )
    if not endpoint.replicas.min:
        spec |= _readiness_switch()
    if model.token_secret:
        spec[f"{model.runtime}Config"] = {"hfTokenSecretRef": {"name": model.token_secret, "key": "token"}}
    found = manifest(INFERENCE_SERVICE, endpoint.name, endpoint.namespace, spec=spec)
    if not (fit.gpus and site.renders(fit.pool)):
        found["metadata"]["annotations"] = {NODES: "external"}
    return found


def budget_object(endpoint: Endpoint, fit: PoolFit) -> Manifest:
    """A drain takes one replica at a time. On spot it never takes the last, which serves while it is replaced."""
    keeps_last = fit.gpus and fit.pool.purchase == "spot" and endpoint.replicas.min < 2
    limit = {"minAvailable": 1} if keeps_last else {"maxUnavailable": 1}
    return disruption_budget(endpoint.name, endpoint.namespace, {SERVICE_LABEL: endpoint.name}, **limit)


def with_first_replicas(service: Manifest, endpoint: Endpoint, site: Site) -> Manifest:
    """The service with its initial replicas: serving at its home site, and 0 elsewhere."""
    replicas = max(endpoint.replicas.min, 1) if site.name == endpoint.home else 0
    return service | {"spec": {"replicas": replicas} | service["spec"]}


def tolerations(pool: Pool) -> list[Manifest]:
    """The pool's tolerations, plus one for the GPU taint with any value."""
    found = [one.model_dump(exclude_none=True) for one in pool.tolerations]
    gpu = {"key": pool.resource, "operator": "Exists", "effect": "NoSchedule"}
    return found if gpu in found else [*found, gpu]


def _readiness_switch() -> Manifest:
    """A readiness probe that fails on request, so that the last replica can leave its Service before it is stopped.

    LLMKube offers no preStop hook. Its startup and liveness probes still ask the server.
    """
    file = {"path": "unready-until", "fieldRef": {"fieldPath": UNREADY_UNTIL_FIELD}}
    command = ["sh", "-c", '[ "`date +%s`" -ge "0`cat /slackwater/unready-until`" ]']
    probe = {"exec": {"command": command}, "periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 2}
    return {
        "extraVolumes": [{"name": "slackwater", "downwardAPI": {"items": [file]}}],
        "extraVolumeMounts": [{"name": "slackwater", "mountPath": "/slackwater", "readOnly": True}],
        "probeOverrides": {"readiness": probe},
    }


def _cache(model: ServedModel) -> Manifest | None:
    """LLMKube's default is one ReadWriteOnce claim for each namespace, which ties all its replicas to one node."""
    if model.cache_claim:
        return {"claimName": model.cache_claim}
    return {"persistence": "Ephemeral"} if model.is_downloaded else None


def _disk(model: ServedModel) -> str | None:
    """Room on the node for the download. It is a limit too, so it allows for logs and a rounded size."""
    if model.size_gb and model.is_downloaded and not model.cache_claim:
        return _quantity(math.ceil(1.25 * model.size_gb) + 4)
    return None


def _hardware(endpoint: Endpoint, fit: PoolFit) -> Manifest:
    if not fit.gpus:
        return {"accelerator": "cpu"}
    resource = fit.pool.resource
    vendor = next((name for name in _ACCELERATORS if name in resource), "nvidia")
    gpu = stated(
        enabled=True,
        count=fit.gpus,  # It overrides the service's, so the two must agree.
        vendor=vendor,
        memory=_quantity(endpoint.profile.gpu_memory_gb if endpoint.profile else None),
        resourceName=None if resource == "nvidia.com/gpu" else resource,
    )
    return {"accelerator": _ACCELERATORS[vendor], "gpu": gpu}


def _quantity(gb: float | None) -> str | None:
    if gb is None:
        return None
    return f"{int(gb)}Gi" if gb == int(gb) else f"{math.ceil(gb * 1024)}Mi"
