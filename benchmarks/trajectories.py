"""Real models' tool calls: one trial is recorded, and another is played as its replay, through real workers.

A file has one JSON object a line, with `task`, `trial`, `passed`, `request` and `steps`. A step lists the calls of one
answer, each with its `name`, `arguments` and true `result`. The player does not react to what it is served.
"""

import json
import re
from collections import Counter, defaultdict
from itertools import permutations
from pathlib import Path

from benchmarks.described import recorded_project
from benchmarks.measuring import show
from testkit.endpoint import Reply
from tracegrad_pipeline.model.session import result_hash
from tracegrad_pipeline.rules.tools.answers import AnswerRules
from tracegrad_pipeline.store.settings import load_settings

PROMPT = "You help people with the tools that you are given.\n"


def _read(path):
    trials = defaultdict(dict)
    for run in map(json.loads, Path(path).read_text(encoding="utf-8-sig").splitlines()):
        trials[run["trial"]][str(run["task"])] = run
    return trials


def _calls(run):
    return [call for step in run["steps"] for call in step]


def _schemas(*files):
    properties = defaultdict(dict)
    for call in (call for file in files for trial in file.values() for run in trial.values() for call in _calls(run)):
        properties[call["name"]] |= {name: {} for name in call["arguments"]}
    return {name: {"type": "object", "properties": each} for name, each in properties.items()}


class Player:
    """The model, and while it is recorded the tools too. The prompt says which trial to play."""

    def __init__(self, recorded, played):
        self.recorded, self.played, self.results = recorded, played, []

    def model(self, asked):
        trial, task = re.search(r"Play trial (\d+)", asked.system), asked.said[0].partition("\n")[0]
        run = (self.played[int(trial[1])] if trial else self.recorded)[task]
        for step in run["steps"][sum(each.get("role") == "assistant" for each in asked.items) :][:1]:
            self.results = [] if trial else [call["result"] for call in step]
            return Reply(calls=[(call["name"], call["arguments"]) for call in step])
        return Reply("GOOD" if run["passed"] else "BAD")

    def tool(self, name, arguments):
        return self.results.pop(0)


def _words(call):
    return set(re.findall(r"\w+", " ".join(map(str, call.arguments.values())).lower()))


def _count_answers(figures, answering, baseline, replay, run):
    """Every call that was answered counts, in a replay that missed later too."""
    truths = [result_hash(call["result"]) for call in _calls(run)]
    for answer in answering.served(baseline, replay):
        truth = truths[replay.tool_calls.index(answer.call)]
        figures[answer.source] += 1
        figures[answer.source, "true"] += answer.call.result_hash == truth
        if answer.source == "near":
            own, words = [each for each in baseline.tool_calls if each.name == answer.call.name], _words(answer.call)
            by_overlap = max(own, key=lambda each: len(words & _words(each)) / len(words | _words(each)))
            figures["overlap"] += by_overlap.result_hash == truth
            figures["ceiling"] += any(each.result_hash == truth for each in own)


def _play(figures, project, scene, trial, runs, tasks):
    project.prompt.write_text(f"{PROMPT}Play trial {trial}.\n")
    earlier = {each.id for each in scene.replays()}
    given = ["--candidate", "prompt.md", "--base", "main", "--evaluator", scene.evaluator, "--last", len(tasks)]
    # A player has no noise to tell apart, and the first ten sessions must not stop the rest.
    result = project.verify(*given, "--no-confirm", "--keep-going", code=None)
    assert not result["replay_failures"], result["replay_failures"]
    figures.update(
        sessions=len(tasks), compared=result["paired"]["count"], assisted=len(result["rule_helped_sessions"])
    )
    figures["seen"] += len(result["regressed_sessions"])
    answering, task_of = AnswerRules(load_settings(project.root).tools), dict(zip(scene.sessions, tasks, strict=True))
    for replay in (each for each in scene.replays() if each.id not in earlier):
        ids = [str(replay.baseline_session_id), str(replay.result_session_id)]
        baseline, replayed = (each.trace for each in scene.kitaru.recordings(ids))
        _count_answers(figures, answering, baseline, replayed, runs[task_of[ids[0]]])


def _share(part, whole):
    return f"{part / whole:.1%} ({part:,} of {whole:,})" if whole else "none"


def _show(title, figures):
    print(f"### {title}")
    show("sessions compared", _share(figures["compared"], figures["sessions"]))
    show("of those, assisted", _share(figures["assisted"], figures["compared"]))
    show("regressions seen", _share(figures["seen"], figures["regressions"]))
    sources = ("exact", "loose", "near", "stub")
    for source in sources:
        answered = _share(figures[source], sum(map(figures.get, sources, [0] * len(sources))))
        show(source, f"gave {answered} of the answers; true {_share(figures[source, 'true'], figures[source])}")
    if figures["near"]:
        show("plain word overlap on near's calls", f"true {_share(figures['overlap'], figures['near'])}")
        show("any recorded result was true", _share(figures["ceiling"], figures["near"]))


def measure(bench, recorded_file, played_file=None, pairs=None):
    """`pairs` lists (recorded, played) trials. By default, all."""
    recorded, played = _read(recorded_file), _read(played_file or recorded_file)
    pairs, total = pairs or list(permutations(sorted(recorded), 2)), Counter()
    for first in dict.fromkeys(first for first, _ in pairs):
        others = [second for each, second in pairs if each == first]
        tasks = [task for task in recorded[first] if all(task in played[second] for second in others)]
        player, questions = (
            Player(recorded[first], played),
            [f"{task}\n{recorded[first][task]['request']}" for task in tasks],
        )
        given = {"prompt": PROMPT, "tools": _schemas(recorded, played), "questions": questions}
        with recorded_project(bench, **given, model=player.model, tool=player.tool) as (project, scene, _):
            for second in others:
                fell = sum(recorded[first][task]["passed"] and not played[second][task]["passed"] for task in tasks)
                figures = Counter(regressions=fell)
                _play(figures, project, scene, second, played[second], tasks)
                show(f"trial {first} to {second}", _share(figures["compared"], figures["sessions"]))
                total += figures
            settings = (project.root / "tracegrad.toml").read_text()
    print(settings[settings.find("[tools.") :])
    _show("All pairs", total)
