"""A batch sends the template that it shows. Outcomes are scripted by the in-process worker."""

import pytest

from testkit.turns import Turn
from tracegrad_agent.context import attach_context

TODAY = "You help {customer} at our shop.\nLook up the order before you answer."
NAMES = ["Ada", "Bo"]


@pytest.fixture
def start(project, scene):
    """Only Ada's session has a context."""
    worker = scene.prepare(2, lambda case: Turn(prompt=None if case.replay else TODAY.format(customer=NAMES[case.n])))
    attach_context(scene.sessions[0], vars={"customer": "Ada", "tier": "gold"})
    scene.mark(scene.sessions)
    scene.allow(project, 'template = "prompt.md"')
    project.prompt.write_text(TODAY)

    def sent(template, *flags, code=0):
        project.candidate.write_text(template)
        worker.agent_runs.clear()
        project("shadow", "start", scene.agent, "--template", "candidate.md", *flags, code=code)
        return {prompt for _, prompt in worker.agent_runs}

    return sent


def test_a_shortened_template_never_stands_for_the_old_prompt(start):
    assert start("You help {{ custmer }} at our shop.", code=1) == set()
    assert start("You help {{ customer }} at our shop.") == {f"You help {name} at our shop." for name in NAMES}


def test_a_variable_is_filled_whatever_syntax_the_baseline_has(start):
    assert start("Serve {{ customer }} well.", "--prompt", "prompt.md") == {f"Serve {name} well." for name in NAMES}
    assert start("Serve {{customer}}, of {{ tier }}.", "--prompt", "prompt.md") == {"Serve Ada, of gold."}
