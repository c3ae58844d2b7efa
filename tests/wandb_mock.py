"""A wandb server on loopback that knows just enough for a run, and keeps all that it is sent.

As wandb's client expects, a run can be resumed, points are written at the offset that they name,
and the id of a deleted run is refused with status 409.
"""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789" * 4


def _rows(body):
    table = json.loads(body)
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


class Refusal(Exception):
    """A status and a message."""


class MockWandb:
    def __init__(self):
        self.traffic = []  # every request as bytes: path, headers and body
        self.runs = {}  # id -> the variables of its upserts, merged
        self.streams = {}  # id -> file name -> lines
        self.finished = set()
        self.deleted = set()
        self.uploads = {}  # path -> bytes
        self.on_request = lambda path, body: None  # may return a status to answer with instead
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def delete(self, run):
        self.deleted.add(run)
        self.finished.discard(run)
        del self.runs[run], self.streams[run]

    def named(self, name):
        """The ids of the runs whose names start so."""
        return [i for i, run in list(self.runs.items()) if run["displayName"].startswith(name)]

    def history(self, run):
        return [json.loads(line) for line in self._lines(run, "history.jsonl")]

    def table(self, run, name):
        """The table that the run's summary points to, which is the one that wandb shows."""
        path = json.loads(self._lines(run, "summary.json")[-1])[name]["path"]
        return _rows(self.uploads[f"/upload/{run}/{path}"])

    def _lines(self, run, name):
        return self.streams.get(run, {}).get(f"wandb-{name}", [])

    def summary(self, run):
        return json.loads(self.uploads[f"/upload/{run}/wandb-summary.json"])

    def tables(self, name):
        """Each uploaded table of this name as a list of rows by column name."""
        return [
            _rows(body) for path, body in list(self.uploads.items()) if f"table/{name}_" in path
        ]

    def _handler(self):
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Content-Encoding") == "gzip":
                    body = gzip.decompress(body)
                mock.traffic.append(f"{self.path}\n{self.headers}".encode() + body)
                status = mock.on_request(self.path, body)
                try:
                    answer = json.dumps({} if status else mock._answer(self.path, body)).encode()
                except Refusal as refusal:
                    status, message = refusal.args
                    answer = json.dumps({"errors": [{"message": message}]}).encode()
                self.send_response(status or 200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            do_PUT = do_GET = do_POST

            def log_message(self, *_):
                pass

        return Handler

    def _answer(self, path, body):
        if path.startswith("/upload/"):
            self.uploads[path] = body
        elif path.endswith("/file_stream"):
            run, sent = path.split("/")[-2], json.loads(body)
            if run in self.deleted:
                raise Refusal(404, "run not found")
            for name, chunk in (sent.get("files") or {}).items():
                lines = self.streams.setdefault(run, {}).setdefault(name, [])
                start = chunk["offset"] if "history" in name else len(lines)
                lines[start : start + len(chunk["content"])] = chunk["content"]
            if sent.get("complete"):
                self.finished.add(run)
        elif path == "/graphql":
            sent = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", sent["query"])[1]
            return {"data": self._graphql(operation, sent.get("variables") or {})}
        return {}

    def _resumable(self, run):
        if run not in self.runs:
            return None
        history = self._lines(run, "history.jsonl")
        return {
            "id": run,
            "name": run,
            "config": self.runs[run].get("config", "{}"),
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": (self._lines(run, "summary.json") or ["{}"])[-1],
            "historyLineCount": len(history),
            "historyTail": json.dumps(history[-1:]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }

    def _graphql(self, operation, variables):
        artifact = {"id": "artifact", "state": "COMMITTED", "artifactSequence": {}}
        match operation:
            case "UpsertBucket":
                run = variables["name"] or variables["id"]
                if run in self.deleted:
                    raise Refusal(409, f"run {run} was previously created and deleted")
                given = {key: value for key, value in variables.items() if value is not None}
                self.runs.setdefault(run, {}).update(given)
                project = {"name": self.runs[run]["project"], "entity": {"name": "team"}}
                return {"upsertBucket": {"bucket": {"id": run, "name": run, "project": project}}}
            case "CreateRunFiles":
                files = [
                    {"name": name, "uploadUrl": f"{self.url}/upload/{variables['run']}/{name}"}
                    for name in variables["files"]
                ]
                return {"createRunFiles": {"runID": "run", "uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                return {"createArtifact": {"artifact": artifact}}
            case "ArtifactType":
                return {"project": {"artifact": None}}
            case "RunResumeStatus":
                return {"model": {"bucket": self._resumable(variables["name"])}}
        return {
            "viewer": {"id": "viewer", "entity": "team", "username": "user", "flags": "{}"},
            "serverInfo": {"features": []},
        }
