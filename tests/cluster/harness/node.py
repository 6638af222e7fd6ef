"""One real node: containerd and a kubelet, in mount and PID namespaces of their own."""

import json
from pathlib import Path

from testkit.tools import TOOLS, run, tool
from tests.cluster.harness import images
from tests.cluster.harness.control_plane import add_address
from tests.cluster.harness.dns import DOMAIN

CONTAINERD = """
version = 2
root = "{folder}/containerd"
state = "/run/containerd"
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper",
  "io.containerd.snapshotter.v1.zfs",
]
[grpc]
address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
stream_server_address = "127.0.0.1"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{folder}/container.json"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{folder}/tools/debian/usr/lib/cni"
conf_dir = "{folder}/cni"
"""


class Node:
    """Its folder is the control plane's, which holds the certificates and the kubelet's kubeconfig."""

    def __init__(self, processes, folder, index, name, dns):
        self._processes = processes
        self._folder = folder
        self._index = index
        self._name, self._dns = name, dns
        self._address = f"10.200.0.{index}"
        self._socket = folder / "containerd.sock"

    def start(self):
        add_address(self._address)
        self._configure_containerd()
        self._configure_network()
        self._configure_kubelet()
        binds = [TOOLS, self._folder / "tools"]
        for name, source in images.PYTHON_FOLDERS.items():
            binds += [source, self._folder / "python" / name]
        self._processes.start(
            self._folder / "node.log",
            *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "--propagation", "private"),
            *("bash", Path(__file__).with_name("isolate.sh"), "node", self._folder, self._name, *binds, "--"),
            config="kubelet.json",
            kubeconfig="kubelet.kubeconfig",
            root_dir=self._folder / "kubelet",
            cert_dir=self._folder / "kubelet/pki",
            hostname_override=self._name,
            node_ip=self._address,
        )

    def load(self, archive):
        self._processes.wait_for(self._socket.exists, f"containerd on {self._name}")
        run(tool("ctr"), "--address", self._socket, "--namespace", "k8s.io", "images", "import", archive)

    def _configure_containerd(self):
        (self._folder / "containerd.toml").write_text(CONTAINERD.format(folder=self._folder, pause=images.PAUSE))
        container = json.loads(run(tool("ctr"), "oci", "spec"))
        del container["process"]["rlimits"]
        source = str(self._folder / "python")
        container["mounts"].append(
            {"destination": images.PYTHON_HOME, "source": source, "type": "bind", "options": ["rbind", "ro"]}
        )
        (self._folder / "container.json").write_text(json.dumps(container))

    def _configure_network(self):
        addresses = {"type": "host-local", "subnet": f"10.244.{self._index}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": f"cni{self._index}", "isGateway": True, "ipam": addresses}
        (self._folder / "cni").mkdir()
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        (self._folder / "cni/pods.conflist").write_text(json.dumps(network))

    def _configure_kubelet(self):
        folder = self._folder
        (folder / "resolv.conf").touch()
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": self._address,
            "healthzPort": 0,
            "readOnlyPort": 0,
            "tlsCertFile": f"{folder}/server.crt",
            "tlsPrivateKeyFile": f"{folder}/server.key",
            "authentication": {"anonymous": {"enabled": False}, "x509": {"clientCAFile": f"{folder}/ca.crt"}},
            "authorization": {"mode": "Webhook"},
            "containerRuntimeEndpoint": f"unix://{self._socket}",
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": f"/{self._name}",
            "oomScoreAdj": 0,
            "protectKernelDefaults": True,
            "makeIPTablesUtilChains": False,
            "failSwapOn": False,
            "clusterDNS": [self._dns],
            "clusterDomain": DOMAIN,
            "resolvConf": f"{folder}/resolv.conf",
            "volumePluginDir": f"{folder}/flex",
            "imageGCHighThresholdPercent": 100,  # there is no registry to fetch an image from again
            "evictionHard": {"memory.available": "100Mi"},
        }
        (folder / "kubelet.json").write_text(json.dumps(settings))
