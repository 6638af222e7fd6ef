"""etcd, and for each region an API server, a controller manager and a scheduler."""

import base64
import json
import secrets
import ssl
import urllib.request

from testkit.tools import run, tool

ETCD_CLIENTS, ETCD_PEERS = "http://127.0.0.1:2379", "http://127.0.0.1:2380"


def start_etcd(processes, folder):
    processes.start(
        folder / "etcd.log",
        tool("etcd"),
        data_dir="etcd",
        listen_client_urls=ETCD_CLIENTS,
        advertise_client_urls=ETCD_CLIENTS,
        listen_peer_urls=ETCD_PEERS,
        initial_advertise_peer_urls=ETCD_PEERS,
        initial_cluster=f"default={ETCD_PEERS}",
    )


def add_address(address):
    run(tool("busybox"), "ip", "address", "replace", f"{address}/32", "dev", "lo")


def write_kubeconfig(path, cluster, token, namespace="default"):
    path.touch(mode=0o600)
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }
    path.write_text(json.dumps(document))


class ControlPlane:
    def __init__(self, processes, folder, index, node):
        self._processes = processes
        self._folder = folder
        # The API server listens on the address of the `kubernetes` Service, so pods reach it without kube-proxy.
        self._services = f"10.96.{index}.0/24"
        self._address = f"10.96.{index}.1"
        self.dns_address = f"10.96.{index}.10"
        self._url = f"https://{self._address}:443"
        self._users = {
            "admin": ("admin", "system:masters"),
            "scheduler": ("system:kube-scheduler", "schedulers"),
            "kubelet": (f"system:node:{node}", "system:nodes"),
        }
        self.kubeconfig = folder / "admin.kubeconfig"

    def start_api_server(self):
        add_address(self._address)
        add_address(self.dns_address)
        self._write_certificates()
        self._write_users()
        self._processes.start(
            self._folder / "kube-apiserver.log",
            tool("kube-apiserver"),
            etcd_servers=ETCD_CLIENTS,
            etcd_prefix=f"/{self._folder.name}",
            bind_address=self._address,
            advertise_address=self._address,
            secure_port=443,
            service_cluster_ip_range=self._services,
            tls_cert_file="server.crt",
            tls_private_key_file="server.key",
            client_ca_file="ca.crt",
            token_auth_file="tokens.csv",
            authorization_mode="Node,RBAC",
            service_account_issuer=self._url,
            service_account_key_file="accounts.key",
            service_account_signing_key_file="accounts.key",
            kubelet_preferred_address_types="InternalIP",
            kubelet_client_certificate="client.crt",
            kubelet_client_key="client.key",
        )

    def start_controllers(self):
        self._processes.wait_for(self._ready, f"the API server of {self._folder.name}")
        self._processes.start(
            self._folder / "kube-controller-manager.log",
            tool("kube-controller-manager"),
            kubeconfig=self.kubeconfig,
            secure_port=0,
            leader_elect="false",
            service_account_private_key_file="accounts.key",
            root_ca_file="ca.crt",
            flex_volume_plugin_dir=self._folder / "flex",
        )
        self._processes.start(
            self._folder / "kube-scheduler.log",
            tool("kube-scheduler"),
            kubeconfig="scheduler.kubeconfig",
            secure_port=0,
            leader_elect="false",
        )

    def _ready(self):
        context = ssl.create_default_context(cafile=self._folder / "ca.crt")
        try:
            urllib.request.urlopen(f"{self._url}/readyz", context=context, timeout=5).close()
        except OSError:
            return False
        return True

    def _write_certificates(self):
        def openssl(words):
            run(tool("openssl"), *words.split(), cwd=self._folder)

        new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
        openssl(f"{new} -keyout ca.key -out ca.crt -subj /CN=test-ca -addext keyUsage=critical,keyCertSign")
        for name, subject in [("server", "/CN=server"), ("client", "/O=system:masters/CN=apiserver")]:
            openssl(
                f"{new} -CA ca.crt -CAkey ca.key -keyout {name}.key -out {name}.crt -subj {subject}"
                f" -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{self._address}"
            )
        openssl("genrsa -out accounts.key 2048")

    def _write_users(self):
        authority = base64.b64encode((self._folder / "ca.crt").read_bytes()).decode()
        cluster = {"server": self._url, "certificate-authority-data": authority}
        with (self._folder / "tokens.csv").open("w") as tokens:
            for role, (user, group) in self._users.items():
                token = secrets.token_hex(16)
                print(token, user, role, group, sep=",", file=tokens)
                write_kubeconfig(self._folder / f"{role}.kubeconfig", cluster, token)
