import json

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from slackwater.cli.project import schemas
from slackwater.config import Fleet, Policy, load_fleet, load_policy
from slackwater.errors import InputError
from testkit.tools import CHECKOUT

FLEET = """\
version: 1
sites:
- name: texas
  zone: US-TEX-ERCO
  energy: metered
  pools:
  - name: h100
    gpu: H100
    gpus: 8
    watts_per_gpu: 700
    purchase: owned
"""
SITE = FLEET[FLEET.index("- name: texas") :]


@pytest.fixture
def write(tmp_path):
    def write(text, name="fleet.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLEET.replace("gpus:", "gpsu:"), "line 9: sites[0].pools[0].gpsu: unknown key. Did you mean 'gpus'?"),
        (FLEET + SITE, "line 12: sites[1].name: 'texas' is used twice in sites. Give each its own name."),
        (FLEET.replace("gpus: 8", "gpus: -8"), "line 9: sites[0].pools[0].gpus: should be greater than or equal to 0"),
        (FLEET.replace("owned", "ownd"), "line 11: sites[0].pools[0].purchase: 'ownd' is not a choice. Did you mean"),
        (FLEET.replace("owned", "spot"), "line 7: sites[0].pools[0].market: is required for a spot pool."),
        (FLEET.replace("  zone: US-TEX-ERCO\n", ""), "line 3: sites[0].zone: is required where energy is metered."),
        (
            FLEET + "  timezone: America/Chicgo\n",
            "line 12: sites[0].timezone: 'America/Chicgo' is not a time zone. Did",
        ),
        (FLEET + "    gpus: 4\n", "line 12: sites[0].pools[0].gpus: this key is given twice."),
        (FLEET.replace("version: 1", "version: 2"), "line 1: version: this release reads version 1, not 2."),
        (FLEET + "    maintenance: [{start: 2030-01-01 10:00, end: 2030-01-02T10:00Z}]\n", "has no time zone"),
        (FLEET.replace("700", ".nan"), "line 10: sites[0].pools[0].watts_per_gpu"),
        ("", "is empty"),
    ],
)
def test_a_mistake_is_refused_with_file_line_key_and_advice(write, text, message):
    path = write(text)
    with pytest.raises(InputError) as caught:
        load_fleet(path)
    assert str(caught.value).startswith(str(path))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "allow:\n  sites: [texsa]",
            r"line 3: allow.sites\[0\]: 'texsa' is not a site in the fleet. Did you mean 'texas'",
        ),
        ("slot: 7m", "line 2: slot: must divide an hour"),
        ("slot: 15", "line 2: slot: '15' is not a duration. Give a unit"),
        ("batch:\n  weights: {cost: 0}", "all three weights are 0"),
    ],
)
def test_a_mistake_in_the_policy_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        load_policy(write(f"version: 1\n{text}\n", "policy.yaml"), load_fleet(write(FLEET)))


def test_norway_is_a_zone_and_not_false(write):
    assert load_fleet(write(FLEET.replace("US-TEX-ERCO", "NO"))).sites[0].zone == "NO"


def test_anchors_and_merges_work(write):
    text = FLEET.replace("- name: texas", "- &texas\n  name: texas") + "- {<<: *texas, name: austin}\n"
    assert [(site.name, site.zone) for site in load_fleet(write(text)).sites][1] == ("austin", "US-TEX-ERCO")


def test_a_file_that_expands_without_bound_is_refused(write):
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="expands to more than"):
        load_fleet(write("\n".join(["k0: &k0 x", *levels])))


def test_the_hash_of_a_policy_follows_its_meaning_and_not_its_layout(write):
    texts = ("version: 1", "# same\nslot: 900s\nversion: 1", "version: 1\nslot: 30m")
    plain, spelt_out, other = (load_policy(write(text)).fingerprint() for text in texts)
    assert plain == spelt_out != other


@pytest.mark.parametrize(("name", "model", "load"), [("fleet", Fleet, load_fleet), ("policy", Policy, load_policy)])
def test_the_shipped_files_match_their_schema_and_survive_the_store(name, model, load):
    path, schema_name = CHECKOUT / f"include/config/{name}.yaml", f"include/config/{name}.schema.json"
    schema, data = json.loads(schemas()[schema_name]), yaml.safe_load(path.read_text())

    assert json.loads((CHECKOUT / schema_name).read_text()) == schema, "run `make schemas`"
    jsonschema.validate(data, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data | {"unknown": 1}, schema)
    assert model.model_validate_json(load(path).model_dump_json()) == load(path)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(at=st.integers(0, len(FLEET)), dropped=st.integers(0, 8), typed=st.text(" \n\t:-[]{}&*!#'\"%09é", max_size=4))
def test_any_slip_of_the_keyboard_gives_a_fleet_or_a_message(tmp_path_factory, at, dropped, typed):
    path = tmp_path_factory.getbasetemp() / "slip.yaml"
    path.write_text(FLEET[:at] + typed + FLEET[at + dropped :])
    try:
        result = load_fleet(path)
    except InputError as error:
        result = str(error)
    assert isinstance(result, Fleet) or result.startswith(str(path))
