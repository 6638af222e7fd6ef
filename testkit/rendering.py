"""The example fleet with endpoints, as a project that tests can change and render."""

import shutil

import yaml

from slackwater.cli.render import render
from testkit.tools import CHECKOUT

CONFIG = CHECKOUT / "include/config"


class Example:
    """Change `fleet` or `policy`, then call `render`."""

    def __init__(self, home):
        self.home, self.out = home, home / "deploy"
        self.fleet = yaml.safe_load((CONFIG / "examples/fleet-endpoints.yaml").read_text())
        self.policy = {"version": 1}
        self.texas, self.virginia = self.fleet["sites"]
        self.core, self.batch = self.virginia["pools"]
        self.chat, self.summarise, self.embed = self.fleet["endpoints"]
        self.config = home / "include/config"
        self.config.mkdir(parents=True)
        shutil.copy(CONFIG / "instances.yaml", self.config)

    def render(self, *sites, job_namespaces=("batch",), **options):
        for name, data in (("fleet", self.fleet), ("policy", self.policy)):
            (self.config / f"{name}.yaml").write_text(yaml.safe_dump(data, sort_keys=False))
        render(self.out, list(sites) or None, list(job_namespaces), home=self.home, **options)
        return self

    def objects(self, folder):
        """What the folder's kustomization lists."""
        names = yaml.safe_load((self.out / folder / "kustomization.yaml").read_text())["resources"]
        return [
            one for name in names for one in yaml.load_all((self.out / folder / name).read_text(), yaml.CSafeLoader)
        ]

    def specs(self, folder, kind):
        return {one["metadata"]["name"]: one["spec"] for one in self.objects(folder) if one["kind"] == kind}

    def tree(self):
        return {path.relative_to(self.out): path.is_file() and path.read_bytes() for path in self.out.rglob("*")}
