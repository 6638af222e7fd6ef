"""The shipped DaemonSet of `slackwater agent`, fitted to a site."""

import yaml

from slackwater.clusters.manifests.llmkube import tolerations
from slackwater.clusters.manifests.objects import PART_OF
from slackwater.common.files import shipped_root
from slackwater.config import Site
from slackwater.config.endpoints import OwnPods
from slackwater.kube.objects import Manifest


def agent_object(own: OwnPods, site: Site) -> Manifest:
    agent: Manifest = yaml.safe_load((shipped_root() / "include/deploy/agent.yaml").read_text("utf-8"))
    agent["metadata"]["namespace"] = own.namespace
    agent["metadata"]["labels"] |= PART_OF
    pod = agent["spec"]["template"]["spec"]
    pod["containers"][0] |= {"image": own.image, "imagePullPolicy": own.image_pull_policy}
    # The GPU Operator needs the class for NVIDIA_VISIBLE_DEVICES. EKS's GPU images have no such class, and need none.
    if runtime := own.agent_runtime_class.get(site.name, "" if site.karpenter else "nvidia"):
        pod["runtimeClassName"] = runtime
    for pool in site.pools:
        pod["tolerations"] += [one for one in tolerations(pool) if one not in pod["tolerations"]]
    return agent
