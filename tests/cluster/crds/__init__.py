"""Small CRDs in the shape of LLMKube's and Karpenter's. They keep the rules that trip people up, and no others."""

import os
from pathlib import Path

import yaml

from slackwater.kube.objects import Kind
from testkit.tools import wait_for

CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
REAL_CRDS_VARIABLE = "SLACKWATER_TEST_CRDS"
"""A folder of CRDs to install first, in place of the small ones."""


def install_crds(region):
    """Quick after the first call. They stay, and a cluster that has the real ones keeps those."""
    folders = filter(None, (os.environ.get(REAL_CRDS_VARIABLE), Path(__file__).parent))
    create_crds(region, [path for folder in folders for path in sorted(Path(folder).glob("*.yaml"))])


def create_crds(region, paths):
    cluster, new = region.cluster(), []
    for crd in (crd for path in paths for crd in yaml.safe_load_all(path.read_text()) if crd):
        if cluster.get(CRD, crd["metadata"]["name"]) is None:
            new.append(cluster.create(CRD, crd)["spec"])
    for spec in new:
        names = spec["names"]
        wait_until_served(
            cluster, Kind(f"{spec['group']}/{spec['versions'][0]['name']}", names["kind"], names["plural"])
        )


def wait_until_served(cluster, kind):
    wait_for(lambda: cluster.snapshot(kind)[1], f"{kind.plural} to be served")
