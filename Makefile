PYTHON ?= python3
SHARED ?= ../shared
BIN := .venv/bin
READY := .venv/.ready
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
RUNNER := $(BIN)/python -m tests.cluster.harness

export AWS_EC2_METADATA_DISABLED := true
# Airflow starts a process for each task, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

LANES := lane-live lane-servers lane-postgres lane-rest
.PHONY: demo test test-lowest lint tools test-cluster $(LANES) test-slow drills guides chaos bench wheel lock schemas

demo: $(READY)
	exec $(BIN)/slackwater demo $(ARGS)

test: lint
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder -m "not cluster"

# The locked environment, with these three packages at the lower bounds that pyproject.toml gives them.
LOWEST := .venv/lowest
FLOORS = $(shell sed -nE 's/^ *"(apache-airflow|.*cncf-kubernetes|kubernetes)>=([0-9.]+).*/\1==\2/p' pyproject.toml)
INSTALL_LOWEST := $(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python

test-lowest: $(READY)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(INSTALL_LOWEST) --require-hashes -r requirements.lock
	$(INSTALL_LOWEST) --no-build-isolation -e . $(FLOORS)
	$(LOWEST)/bin/pytest -q -m "not cluster" tests/kube tests/provider --ignore=tests/provider/web

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check --quiet
	$(BIN)/mypy
	$(BIN)/lint-imports

tools:
	scripts/install-cluster-tools.sh
	scripts/install-llama.sh
	scripts/install-rabbitmq.sh
	scripts/install-browser.sh

# These tests mostly wait, so four lanes run side by side, each in a runner of its own.
LANE_live := tests/cluster/live
LANE_servers := $(addprefix tests/cluster/,with_demo production test_queue.py test_page_states.py test_monitoring.py)
LANE_postgres := --ignore=tests/cluster
LANE_rest := tests/cluster $(addprefix --ignore=,$(LANE_live) $(LANE_servers))

test-cluster: $(READY) tools
	$(MAKE) --no-print-directory --jobs=4 --keep-going --output-sync $(LANES)

$(LANES): lane-%: $(READY)
	$(RUNNER) $(BIN)/pytest -q -m "cluster and not slow" --durations=5 $(LANE_$*)

test-slow: $(READY) tools
	$(RUNNER) $(BIN)/pytest -q -m slow

drills: $(READY) tools
	$(RUNNER) $(BIN)/python -m tests.cluster.live.drills $(ARGS)

guides: $(READY) tools
	$(RUNNER) $(BIN)/python -m tests.cluster.live.guides

chaos: $(READY) tools
	$(RUNNER) $(BIN)/python -m tests.cluster.chaos $(ARGS)

ON_SHARED := backtests seasons deadlines forecast scaling endpoint_moves curtailment
ON_THEIR_OWN := planner ledger pipelines history import_signals extender judge rollout page api metrics store startup

bench: $(READY)
	status=0; \
	for each in $(ON_SHARED); do $(BIN)/python benchmarks/$$each.py $(SHARED) || status=1; done; \
	for each in $(ON_THEIR_OWN); do $(BIN)/python benchmarks/$$each.py || status=1; done; \
	exit $$status

wheel: $(READY)
	$(BIN)/hatchling build --target wheel --clean

# uv.lock holds download addresses, so only this export of it is kept.
lock: $(READY)
	$(BIN)/uv lock --quiet
	$(BIN)/uv export --quiet --frozen --all-extras --no-emit-project --no-header --no-annotate -o requirements.lock

schemas: $(READY)
	$(BIN)/python -c "import pathlib, slackwater.cli.project as p; [pathlib.Path(n).write_text(t) for n, t in p.schemas().items()]"

$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Slackwater needs Python 3.11 or later. Set PYTHON.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	sed -n '/^uv==/,/[^\\]$$/p' requirements.lock > .venv/uv.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r .venv/uv.txt
	$(INSTALL) --require-hashes -r requirements.lock
	$(INSTALL) --no-deps --no-build-isolation -e .
	touch $@
