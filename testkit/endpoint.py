"""A scripted model behind OpenAI's Chat Completions and Responses APIs. It keeps every request."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tracegrad_pipeline.shared.hashing import digest


def _text(content):
    return content if isinstance(content, str) else " ".join(block.get("text", "") for block in content or [])


class Asked:
    """One request, read alike for both APIs."""

    def __init__(self, body):
        given = body.get("messages") or body["input"]
        self.body, self.items = body, [{"role": "user", "content": given}] if isinstance(given, str) else given
        prompts = [_text(each["content"]) for each in self.items if each.get("role") in ("system", "developer")]
        self.system = "\n".join(filter(None, [body.get("instructions"), *prompts]))
        self.said = [_text(each["content"]) for each in self.items if each.get("role") == "user"]
        self.tools = {
            about["name"]: about for each in body.get("tools", []) if "name" in (about := each.get("function", each))
        }

    def results_after(self, question):
        start = max(
            at
            for at, each in enumerate(self.items)
            if each.get("role") == "user" and _text(each["content"]) == question
        )
        results = [
            each for each in self.items[start:] if "tool_call_id" in each or each.get("type") == "function_call_output"
        ]
        return [each.get("content") or each.get("output") for each in results]

    @property
    def schema(self):
        chosen = self.body.get("response_format") or self.body.get("text", {}).get("format") or {}
        return chosen.get("json_schema", chosen).get("schema")


@dataclass
class Reply:
    text: str | None = None
    calls: list[tuple[str, dict]] = field(default_factory=list)
    status: int = 200


def follow_the_question(asked):
    """A question such as `1: get_order {"order": 1}; lock {}` names the calls to make, one a turn.

    A step that begins with `+` is made only under a prompt that says "cite", and one with `-` only under the others.
    """
    cites = "cite" in asked.system
    question = next((text for text in reversed(asked.said) if text.partition(":")[0].isdigit()), asked.said[-1])
    steps = [step.strip() for step in question.partition(":")[2].split(";") if "{" in step]
    steps = [step.lstrip("+-") for step in steps if step[0] != "+-"[cites]]
    for name, _, arguments in (step.partition(" ") for step in steps[len(asked.results_after(question)) :]):
        if name in asked.tools:
            return Reply(calls=[(name, json.loads(arguments))])
    answer = f"{'GOOD' if cites else 'BAD'} {question.partition(':')[0]}"
    if output_tool := next((name for name in asked.tools if name.startswith("final_result")), None):
        return Reply(calls=[(output_tool, {"answer": answer})])
    return Reply(json.dumps({"answer": answer}) if asked.schema else answer)


def _chat(body, reply, key):
    calls = [
        {
            "index": at,
            "id": f"call_{key}{at}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for at, (name, arguments) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
    choice = {
        "index": 0,
        "finish_reason": "tool_calls" if calls else "stop",
        "delta" if body.get("stream") else "message": message,
    }
    whole = {
        "id": f"chat_{key}",
        "object": "chat.completion.chunk" if body.get("stream") else "chat.completion",
        "created": 1,
        "model": body["model"],
        "choices": [choice],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }
    return f"data: {json.dumps(whole)}\n\ndata: [DONE]\n\n" if body.get("stream") else json.dumps(whole)


def _response(body, reply, key):
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    output = [
        {
            "type": "function_call",
            "id": f"fc_{key}{at}",
            "call_id": f"call_{key}{at}",
            "name": name,
            "arguments": json.dumps(arguments),
        }
        for at, (name, arguments) in enumerate(reply.calls)
    ] or [{"type": "message", "id": f"msg_{key}", "role": "assistant", "status": "completed", "content": content}]
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {"id": f"resp_{key}", "object": "response", "created_at": 1, "status": "completed", "model": body["model"]}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110} | details
    return json.dumps(
        whole | {"output": output, "usage": usage, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    )


class Endpoint:
    """`tool`, once set, answers POST /v1/tools, for an agent whose tools are a service."""

    def __init__(self, script=follow_the_question):
        self.script, self.requests, self.tool = script, [], None
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                if self.path.endswith("/tools"):
                    return self.answer(200, "application/json", json.dumps(endpoint.tool(**body)))
                endpoint.requests.append(body)
                reply = endpoint.script(asked := Asked(body))
                # Ids depend on the conversation alone, so that a faithful replay's requests equal the recording's.
                key = digest(
                    [asked.said, sum(each.get("role") not in ("system", "developer") for each in asked.items)], 8
                )
                kind = "text/event-stream" if body.get("stream") else "application/json"
                return self.answer(reply.status, kind, (_chat if "messages" in body else _response)(body, reply, key))

            def answer(self, status, kind, text):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "scripted", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def take(self):
        taken, self.requests = self.requests, []
        return taken

    def close(self):
        self._server.shutdown()
        self._server.server_close()
