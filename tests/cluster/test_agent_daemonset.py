from contextlib import suppress

import requests
import yaml

from testkit.tools import CHECKOUT, wait_for

DEPLOY = CHECKOUT / "include/deploy"


def test_the_agent_runs_as_a_restricted_pod_and_its_rapl_patch_applies(clusters):
    region, manifest = clusters["texas"], yaml.safe_load((DEPLOY / "agent.yaml").read_text())
    pod = manifest["spec"]["template"]["spec"]
    pod["containers"][0]["image"], pod["nodeSelector"] = region.slackwater_image(), {}

    def page():
        for found in region.core.list_namespaced_pod(region.namespace).items:
            if found.metadata.name.startswith("slackwater-agent") and found.status.pod_ip:
                with suppress(requests.RequestException):
                    return requests.get(f"http://{found.status.pod_ip}:9477/metrics", timeout=5).text
        return None

    region.kubectl("label", "namespace", region.namespace, "pod-security.kubernetes.io/enforce=restricted")
    try:
        region.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", DEPLOY / "agent.yaml")
        region.kubectl("apply", "-f", "-", stdin=yaml.safe_dump(manifest))
        assert f'node="{region.node}",sensor="rapl",state="absent"' in wait_for(page, "the agent to serve")
        patch = ("--patch-file", DEPLOY / "agent-rapl.patch.yaml", "--dry-run=server", "-o", "yaml")
        patched = yaml.safe_load(region.kubectl("patch", "daemonset", "slackwater-agent", *patch))
    finally:
        region.kubectl("delete", "daemonset", "slackwater-agent", "--ignore-not-found", "--cascade=foreground")
        region.kubectl("label", "namespace", region.namespace, "pod-security.kubernetes.io/enforce-")
    (container,) = patched["spec"]["template"]["spec"]["containers"]
    assert container["volumeMounts"][0]["readOnly"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
