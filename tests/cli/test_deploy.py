"""The deployment files agree with each other, and with the package."""

import json
import re
import sys
import tomllib
from importlib.util import find_spec

import yaml

from slackwater.cli.project import project_files
from testkit.tools import CHECKOUT

FILES = project_files()
COMPOSE = yaml.safe_load(FILES["docker-compose.yaml"])["services"]["scheduler"]["environment"]
HELM = yaml.safe_load(FILES["include/deploy/helm-values.yaml"])
BROUGHT_BY = {"yaml": "pyyaml", "pynvml": "nvidia-ml-py", "opentelemetry": "opentelemetry-api"}
BROUGHT_BY |= {"botocore": "boto3", "pydantic_core": "pydantic", "aiormq": "aio-pika", "pamqp": "aio-pika"}


def test_each_project_gets_secrets_of_its_own_and_helm_names_no_other():
    ours, other = (dict(line.split("=", 1) for line in one[".env"].split()) for one in (FILES, project_files()))
    assert len({*ours.values(), *other.values()}) == 2 * len(ours)
    assert min(map(len, ours.values())) >= 32
    named = re.findall(r"ame: slackwater, (?:key|secretKey): (\w+)", FILES["include/deploy/helm-values.yaml"])
    assert set() < set(named) <= ours.keys()


def test_helm_and_compose_tune_airflow_alike():
    helm = {
        f"AIRFLOW__{section}__{option}".upper(): str(value)
        for section, options in HELM["config"].items()
        for option, value in options.items()
    }
    tuning = re.compile(r"AIRFLOW__(CORE__PARALLELISM|SCHEDULER|WORKERS|TRIGGERER|SLACKWATER|CELERY__(?!BROKER_URL))")
    compose = {name: re.sub(r"\$\{\w+:-(.*)}", r"\1", str(COMPOSE[name])) for name in COMPOSE if tuning.match(name)}
    assert helm == compose
    assert all(map(find_spec, json.loads(helm["AIRFLOW__CELERY__EXTRA_CELERY_CONFIG"])["imports"]))
    assert f"FROM apache/airflow:{HELM['airflowVersion']}-" in FILES["include/deploy/Dockerfile"]
    assert f"\napache-airflow=={HELM['airflowVersion']} " in (CHECKOUT / "requirements.lock").read_text()


def test_the_core_imports_nothing_that_only_airflow_would_bring():
    """The pod image installs what pyproject.toml lists, less Airflow."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    needs = [*project["dependencies"], *(need for extra in project["optional-dependencies"].values() for need in extra)]
    listed = {re.match(r"[\w.-]+", need)[0] for need in needs} | {"slackwater"}
    source = "\n".join(path.read_text() for path in (CHECKOUT / "include" / "slackwater").rglob("*.py"))
    imported = re.findall(r"^ *(?:import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$|from (\w+)[\w.]* import )", source, re.M)
    modules = {"".join(pair) for pair in imported} - sys.stdlib_module_names
    assert {"pandas", "kubernetes"} < modules
    assert {one for one in modules if BROUGHT_BY.get(one, one.replace("_", "-")) not in listed} == set()
