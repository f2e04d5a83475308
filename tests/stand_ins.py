"""Loopback servers that answer the real Hugging Face and W&B clients."""

import gzip
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

HUB_MODEL, HUB_REVISION = "made-up/model", "a" * 40


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


@contextmanager
def serving(answer, port=0, heard=None):
    """`answer(path, body)` gives a status, bytes or JSON, and headers. `heard` collects each request's headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            if heard is not None:
                heard.append(self.headers)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
            status, content, headers = answer(urlsplit(self.path).path, body)
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_PUT = respond

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def completion(text, finish="stop", **more):
    """What an OpenAI-compatible server answers."""
    choice = {"finish_reason": finish, "message": {"role": "assistant", "content": text, **more}}
    return 200, {"choices": [choice]}, {"Content-Type": "application/json"}


def hub(folder, revision=HUB_REVISION):
    files = {file.name: file.read_bytes() for file in Path(folder).iterdir()} | {"onnx/model.json": b"{}"}
    digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}

    def answer(path, _):
        if path.startswith(f"/api/models/{HUB_MODEL}/tree/"):
            return 200, [{"type": "file", "path": n, "size": len(files[n]), "oid": digests[n]} for n in files], {}
        if path.startswith(f"/api/models/{HUB_MODEL}"):
            return 200, {"id": HUB_MODEL, "sha": revision, "siblings": [{"rfilename": name} for name in files]}, {}
        if path.startswith(f"/{HUB_MODEL}/resolve/") and (name := path.split("/", 5)[5]) in files:
            return 200, files[name], {"X-Repo-Commit": revision, "ETag": digests[name]}
        return 404, {}, {"X-Error-Code": "RepoNotFound"}

    return serving(answer)


class Wandb:
    """Keeps the runs that it is sent, until it is `down`."""

    def __init__(self):
        self.runs, self.down = {}, False

    def answer(self, path, body):
        if self.down:
            return 503, {}, {}
        request = json.loads(body) if path.endswith(("graphql", "file_stream")) else {}
        if path.endswith("file_stream"):
            run = self.runs[path.split("/")[-2]]
            run["history"] += map(
                json.loads, request.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            )
            run.update({"exitcode": request["exitcode"]} if "exitcode" in request else {})
            return 200, {}, {}
        return 200, {"data": self._query(request.get("query", ""), request.get("variables") or {})}, {}

    def _query(self, query, variables):
        if "upsertBucket" in query:
            name = variables.get("name") or variables["id"]
            run = self.runs.setdefault(name, {"history": []})
            run.update({key: variables[key] for key in ("groupName", "config") if variables.get(key)})
            project = {"id": "p", "name": "selfplay", "entity": {"id": "e", "name": "lab"}}
            return {"upsertBucket": {"bucket": {"id": name, "name": name, "displayName": name, "project": project}}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": []}}
        if "RunResumeStatus" in query and (run := self.runs.get(variables["name"])):
            last = json.dumps(run["history"][-1])
            bucket = {"id": variables["name"], "name": variables["name"], "config": run["config"], "eventsTail": "[]"}
            bucket |= {"summaryMetrics": last, "historyTail": json.dumps([last]), "wandbConfig": '{"t": 1}'}
            counts = {"historyLineCount": len(run["history"]), "eventsLineCount": 0, "logLineCount": 0}
            return {"model": {"id": "p", "name": "selfplay", "bucket": bucket | counts}}
        return {"viewer": {"id": "u", "entity": "lab", "username": "lab", "flags": "{}", "teams": {"edges": []}}}
