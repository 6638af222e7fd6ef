"""Two fake clusters and a router, which run a migration's steps and fail on any that would drop requests."""

from slackwater.endpoints import STAGES
from slackwater.endpoints.canary.verdict import Judgement
from slackwater.endpoints.migration import store as moves
from slackwater.endpoints.migration.driver import MigrationDriver
from slackwater.endpoints.migration.opening import MoveRequest, open_migration
from slackwater.endpoints.migration.protocol import StepResult
from slackwater.endpoints.migration.sweeping import sweep_migration
from slackwater.endpoints.store import replicas as endpoints
from slackwater.kube.api import ClusterError
from testkit.projects import SECOND, Project, site

SITES = ("texas", "virginia", "ohio")
ROUTER = {"type": "httproute", "site": "ohio", "name": "chat", "backends": {name: name for name in SITES}}
CHAT = {"name": "chat", "kind": "Deployment", "home": "texas", "sites": ["virginia"], "slo": {"p95_ms": 900}}
CHAT |= {"replicas": {"min": 1, "max": 4}, "router": ROUTER}


class Crash(BaseException):
    """The worker dies."""


class World:
    def __init__(self, home, store_url=None):
        self.project = Project(home, store_url)
        self.replicas, self.proven = {"texas": 2, "virginia": 0}, {"texas"}
        self.weights, self.busy = {"texas": 100, "virginia": 0}, {"texas"}
        self.down, self.scalers, self.cordoned, self.steps = set(), {}, set(), []
        self.dead = set()
        """The sites whose replicas have stopped serving."""
        self.interfere = lambda attempt: None
        """Called before each step. It may give the answer, or raise."""
        self.after = lambda attempt: None
        self.configure()

    def configure(self, mode="act", migration=None, watch=None, gpus=8, more=(), **endpoint):
        sites = [site("texas", rtt_ms={"virginia": 30}), site("virginia", gpus), site("ohio")]
        self.project.write_fleet(*sites, endpoints=[CHAT | endpoint, *more])
        self.project.write_policy(endpoints={"mode": mode, "migration": migration or {}, "watch": watch or {}})
        self.ledger = self.project.ledger

    def open(self, run="run", **form):
        request = MoveRequest.from_form({"endpoint": "chat", "target": "virginia"} | form)
        return open_migration(self.ledger, request, "dag", run, self.cluster)

    def driver(self, migration):
        return MigrationDriver(self.ledger, migration.id, self.run, self.cluster)

    def move(self, run="run", **form):
        driver = self.driver(self.open(run, **form).migration)
        for stage in STAGES:
            driver.advance(stage)
        return driver.settle("The run failed.")

    def sweep(self, is_alive=False):
        with self.ledger.reading() as tx:
            unfinished = moves.unfinished(tx)
        return [sweep_migration(self.ledger, one, self.run, self.cluster, is_alive) for one in unfinished]

    def booked(self, name):
        with self.ledger.reading() as tx:
            return endpoints.presence(tx, "chat", name).booked

    def serving(self):
        with self.ledger.reading() as tx:
            return moves.serving_site(tx, tx.config.fleet.endpoints[0])

    def cluster(self, where):
        return _Cluster(self, where.name)

    def run(self, attempt):
        self.project.now += SECOND
        if attempt.step.site in self.down:
            return StepResult(status="error", detail="The cluster did not answer.")
        if answer := self.interfere(attempt):
            return answer
        if not attempt.is_wanted():
            return StepResult(status="error", detail="Taken over.")
        self.steps.append(attempt.step.name)
        answer = self._obey(attempt.step.site, attempt.order)
        for name, weight in self.weights.items():
            assert not weight or (self.replicas[name] and name in self.proven), f"{attempt.step.name} drops requests"
        return self.after(attempt) or answer

    def _obey(self, where, order):
        done = {"status": "done", "detail": "Done."}
        if order.action == "survey":
            return StepResult(**done, weights=self.weights, route={"weights": self.weights})
        if order.action in ("shift", "restore"):
            self.weights = dict(order.route.get("weights", order.weights))
            self.busy |= {name for name, weight in self.weights.items() if weight}
        elif order.action == "confirm" and any(self.weights[name] > most for name, most in order.weights.items()):
            return StepResult(status="failed", detail="The weights were changed.")
        elif order.action in ("provision", "scale"):
            return StepResult(**done, replicas=self._scale(where, order))
        elif order.action == "warm" and where in self.dead:
            return StepResult(status="failed", detail="No replica answered.")
        elif order.action == "warm":
            self.proven.add(where)
        elif order.action == "drain":
            self.busy &= {name for name, weight in self.weights.items() if weight or name != where}
        elif order.action in ("drain-nodes", "uncordon"):
            self.cordoned = set(order.nodes)
        passed = Judgement(verdict="pass", reason="Fine.") if order.canary else None
        return StepResult(**done, judgement=passed, serving_at=self.project.now, nodes=(f"node-{where}",))

    def _scale(self, where, order):
        assert order.replicas or where not in self.busy, "replicas were removed with requests in flight"
        if order.uncordon:
            self.cordoned = set()
        if not order.replicas:
            self.proven.discard(where)
        self.replicas[where] = order.replicas
        return order.replicas


class _Cluster:
    def __init__(self, world, name):
        self._world, self._name = world, name

    def get(self, kind, name, namespace):
        if self._name in self._world.down:
            raise ClusterError("The cluster did not answer.")
        replicas = self._world.replicas.get(self._name)
        status = {"readyReplicas": 0 if self._name in self._world.dead else replicas}
        return None if replicas is None else {"metadata": {}, "spec": {"replicas": replicas}, "status": status}

    def list(self, kind, namespace):
        name = self._world.scalers.get(self._name)
        scaler = {"metadata": {"name": name}, "spec": {"scaleTargetRef": {"name": "chat"}}}
        return [scaler] if name and kind.kind == "HorizontalPodAutoscaler" else []
