"""What `slackwater render` writes comes out clean."""

import shutil
from pathlib import Path

from slackwater.cli.render import render
from tests.cli.doctor.objects import command

CONFIG = Path(__file__).parents[3] / "include" / "config"


def test_the_example_fleet_s_manifests_have_no_problem_site_by_site_or_together(tmp_path):
    config, out = shutil.copytree(CONFIG, tmp_path / "include" / "config"), tmp_path / "out"
    shutil.copytree(CONFIG / "examples", config, dirs_exist_ok=True)
    shutil.copy(config / "fleet-endpoints.yaml", config / "fleet.yaml")
    render(out, despite_doctor=True, home=tmp_path)
    written = "".join(path.read_text() for path in out.rglob("*.yaml"))
    assert "kind: NodePool" in written
    assert "kind: InferenceService" in written
    for folder in (out, *(path for path in out.iterdir() if path.is_dir())):
        result = command(folder)
        assert result.exit_code == 0, result.output
