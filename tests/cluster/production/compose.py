"""A project's compose file as Docker Compose resolves it, and its services' words as they are on this machine."""

import json
import os
import re
from pathlib import Path

from testkit.tools import run, tool


def resolve(project, **variables):
    """Only the project's .env and `variables` count, whatever the caller's shell has set."""
    environment = {"PATH": os.defpath, "HOME": str(project)} | {name: str(value) for name, value in variables.items()}
    text = run(tool("docker-compose"), "config", "--format", "json", cwd=project, env=environment)
    return json.loads(text.replace("$$", "$"))


def dotenv(project):
    return dict(line.split("=", 1) for line in (project / ".env").read_text().splitlines() if re.match(r"\w+=", line))


class Service:
    """`ports` gives, for a service's name, its port in the compose network and the one on loopback.

    Volumes, secrets and copies of the mounted files go under `folder`. `paths` are further ones of the image.
    """

    def __init__(self, compose, name, ports, folder, paths=None):
        self.definition = compose["services"][name]
        self._compose, self._folder = compose, folder
        self._places = {f"{host}:{inner}": f"127.0.0.1:{outer}" for host, (inner, outer) in ports.items()}
        if name in ports:
            inner, outer = ports[name]
            self._places |= {f"127.0.0.1:{inner}": f"127.0.0.1:{outer}", f"--port={inner}": f"--port={outer}"}
        self._files = {}
        for volume in self.definition.get("volumes", []):
            source = Path(volume["source"])
            if source.is_file():
                self._add_file(volume["target"], source.read_text())
            else:
                self._places[volume["target"]] = str(source if volume["type"] == "bind" else folder / source)
        for config in self.definition.get("configs", []):
            self._add_file(config["target"], compose["configs"][config["source"]]["content"])
        self._places |= {inner: str(outer) for inner, outer in (paths or {}).items()}

    def _add_file(self, target, text):
        self._files[target] = text
        self._places[target] = str(self._folder / "files" / target.lstrip("/"))

    def write_files(self, variables):
        """Writes the files that the container would see. `variables` hold the secrets."""
        for secret in self.definition.get("secrets", []):
            name = secret["source"]
            self._add_file(f"/run/secrets/{name}", variables[self._compose["secrets"][name]["environment"]])
        for target, text in self._files.items():
            path = Path(self._places[target])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.here(text))
        return [Path(self._places[target]) for target in self._files]

    def here(self, text):
        """`text`, with the container's addresses and paths replaced by this machine's."""
        longest_first = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        return re.sub(rf"(?<![\w-])(?:{longest_first})(?![\w-])", lambda found: self._places[found[0]], text)

    @property
    def environment(self):
        return {name: self.here(value) for name, value in self.definition.get("environment", {}).items()}

    @property
    def command(self):
        words = [*(self.definition.get("entrypoint") or []), *(self.definition.get("command") or [])]
        return [self.here(word) for word in words]

    @property
    def health_check(self):
        kind, *words = self.definition["healthcheck"]["test"]
        return [*(["sh", "-c"] if kind == "CMD-SHELL" else []), *map(self.here, words)]
