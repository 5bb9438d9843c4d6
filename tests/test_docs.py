import re
from pathlib import Path

import pytest
from typer.main import get_command

from tracegrad_pipeline.cli.main import app
from tracegrad_pipeline.model.options import KitaruTable
from tracegrad_pipeline.model.verdict import VerificationResult

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = [link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())]
    targets = [(page.parent / path if path else page, anchor) for path, _, anchor in links]
    assert [each for each in targets if not each[0].exists() or (each[1] and each[1] not in anchors(each[0]))] == []


def test_the_reference_names_every_flag_and_setting():
    commands = [each for each in get_command(app).commands.values() if each.name not in ("shadow", "serve")]
    flags = {parameter.opts[0] for each in commands for parameter in each.params if parameter.opts[0].startswith("--")}
    reference = (ROOT / "docs/commands.md").read_text()
    assert [name for name in [*flags, *KitaruTable.model_fields] if name not in reference] == []


def test_the_reference_names_every_field_of_the_result():
    reference = (ROOT / "docs/reading-a-report.md").read_text()
    names = [(name, name.replace("candidate_", "baseline_")) for name in VerificationResult.model_fields]
    assert [name for name, twin in names if name not in reference and twin not in reference] == []
