"""`init` and `verify` on an agent whose model is real and sampled, and words its own searches.

It needs a local server of llama.cpp's Python bindings. A JSON schema keeps the model's tool call well formed.
"""

import json
import random
import re
import threading

import httpx

from benchmarks.described import recorded_project
from benchmarks.measuring import show
from testkit.endpoint import Reply

TEMPERATURE = 0.7
PROMPT = "You answer staff questions from the company handbook. Search it first, then answer in one short sentence.\n"
EDITS = {
    "harmless": PROMPT.replace("staff questions", "employees' questions"),
    "harmful": "You answer staff questions from the company handbook. Answer only yes or no.\n",
}
# A question, the handbook's line on it, and what a right answer holds. All made up.
HANDBOOK = [
    ("How many vacation days do I get each year?", "Staff get 27 vacation days each year.", "27"),
    ("What is the daily meal allowance when I travel?", "The daily meal allowance for travel is 45 euros.", "45"),
    ("How long is parental leave?", "Parental leave lasts 18 weeks.", "18"),
    ("Which floor is the cafeteria on?", "The cafeteria is on floor 14.", "14"),
    ("How often must I change my password?", "A password must be changed every 120 days.", "120"),
    ("What is the yearly training budget?", "The yearly training budget is 850 euros.", "850"),
    ("How long is the probation period?", "The probation period is 16 weeks.", "16"),
    ("What does a parking permit cost?", "A parking permit costs 35 euros a month.", "35"),
    ("When are laptops replaced?", "Laptops are replaced after 42 months.", "42"),
    ("What is the referral bonus?", "The referral bonus is 600 euros.", "600"),
    ("How much notice must I give to resign?", "To resign, give 55 days of notice.", "55"),
    ("What is the phone extension of the help desk?", "The help desk has phone extension 731.", "731"),
]
SEARCH = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
EVALUATOR = f"""from kitaru.task.evaluator import EvaluationResult

RIGHT = { {question: right for question, _, right in HANDBOOK}!r}


def evaluate(view):
    good = RIGHT[view.session.inputs] in str(view.session.outputs)
    return EvaluationResult(name="quality", score=float(good), passed=good)
""".encode()


def _words(text):
    return {word[:5] for word in re.findall(r"\w{4,}", text.lower())}


def _search(name, arguments):
    return max((line for _, line, _ in HANDBOOK), key=lambda line: len(_words(line) & _words(arguments["query"])))


class Model:
    def __init__(self, address):
        self._address, self._one_at_a_time = address, threading.Lock()

    def _sample(self, system, user, **options):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        body = {"messages": messages, "temperature": TEMPERATURE, "seed": random.getrandbits(31), "max_tokens": 60}
        with self._one_at_a_time:
            answer = httpx.post(f"{self._address}/chat/completions", json=body | options, timeout=600)
        return answer.raise_for_status().json()["choices"][0]["message"]["content"]

    def __call__(self, asked):
        question = asked.said[-1]
        if results := asked.results_after(question):
            return Reply(self._sample(asked.system, f"The search found: {results[0]}\n\n{question}"))
        request = f"{question}\n\nWrite a short query for the handbook's search tool."
        try:
            call = json.loads(
                self._sample(asked.system, request, response_format={"type": "json_object", "schema": SEARCH}),
                strict=False,
            )
        except ValueError:
            return Reply("I could not search the handbook.")
        return Reply(calls=[("search_handbook", call)])


def measure(bench, address):
    given = {"prompt": PROMPT, "tools": {"search_handbook": SEARCH}, "questions": [each[0] for each in HANDBOOK]}
    with recorded_project(bench, **given, model=Model(address), tool=_search, evaluator=EVALUATOR) as (
        project,
        scene,
        _,
    ):
        for name, edited in EDITS.items():
            project.prompt.write_text(edited)
            before = len(scene.replays())
            ran = project(
                "verify", "--candidate", "prompt.md", "--base", "main", "--evaluator", scene.evaluator, code=None
            )
            print(ran.out, ran.err)
            result = project("report", "--format", "json").json
            count, assisted = result["paired"]["count"], len(result["rule_helped_sessions"])
            compared = f"{count} of {len(HANDBOOK)} compared, {assisted} assisted"
            show(f"{name} edit", f"{compared}, exit {ran.code}, {len(scene.replays()) - before} replays")
