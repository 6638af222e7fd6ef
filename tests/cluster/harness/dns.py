"""A stand-in for cluster DNS. It knows only the pods behind headless Services, from the real EndpointSlices."""

import socket
import socketserver
import threading
from contextlib import contextmanager

from slackwater.kube.objects import Kind

ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
DOMAIN = "cluster.local"
_A = b"\0\1"


def _address(cluster, labels):
    """For the labels of HOST.SERVICE.NAMESPACE.svc.cluster.local."""
    if labels[3:] != ["svc", *DOMAIN.split(".")]:
        return None
    for found in cluster.list(ENDPOINT_SLICE, labels[2], labels=f"kubernetes.io/service-name={labels[1]}"):
        for endpoint in found.get("endpoints") or []:
            if endpoint.get("hostname") == labels[0] and endpoint["conditions"].get("ready"):
                return endpoint["addresses"][0]
    return None


def _answer(cluster, query):
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode())
        at += 1 + length
    question, address = query[12 : at + 5], _address(cluster, labels)
    is_answered = bool(address) and question[-4:-2] == _A
    header = query[:2] + bytes([0x85, 0x80 if address else 0x83, 0, 1, 0, is_answered, 0, 0, 0, 0])
    record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(address) if is_answered else b""
    return header + question + record


@contextmanager
def serve_dns(cluster, address):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, wire = self.request
            wire.sendto(_answer(cluster, query), self.client_address)

    with socketserver.ThreadingUDPServer((address, 53), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
