"""A wandb server on loopback that knows just enough for a run, and keeps all that it is sent."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockWandb:
    def __init__(self):
        self.traffic = []  # every request as bytes: path, headers and body
        self.runs = {}  # id -> the variables of its upserts, merged
        self.streams = {}  # id -> file name -> lines
        self.finished = set()
        self.uploads = {}  # path -> bytes
        self.on_request = lambda path, body: None  # may return a status to answer with instead
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def history(self, run):
        return [json.loads(line) for line in self.streams[run].get("wandb-history.jsonl", [])]

    def summary(self, run):
        return json.loads(self.uploads[f"/upload/{run}/wandb-summary.json"])

    def tables(self, name):
        """Each uploaded table of this name as a list of rows by column name."""
        found = [
            json.loads(body) for path, body in self.uploads.items() if f"table/{name}_" in path
        ]
        return [[dict(zip(t["columns"], row, strict=True)) for row in t["data"]] for t in found]

    def _handler(self):
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Content-Encoding") == "gzip":
                    body = gzip.decompress(body)
                mock.traffic.append(f"{self.path}\n{self.headers}".encode() + body)
                status = mock.on_request(self.path, body)
                answer = json.dumps({} if status else mock._answer(self.path, body)).encode()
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
            for name, chunk in (sent.get("files") or {}).items():
                self.streams.setdefault(run, {}).setdefault(name, []).extend(chunk["content"])
            if sent.get("complete"):
                self.finished.add(run)
        elif path == "/graphql":
            sent = json.loads(body)
            operation = re.search(r"(?:query|mutation)\s+(\w+)", sent["query"])[1]
            return {"data": self._graphql(operation, sent.get("variables") or {})}
        return {}

    def _graphql(self, operation, variables):
        artifact = {"id": "artifact", "state": "COMMITTED", "artifactSequence": {}}
        match operation:
            case "UpsertBucket":
                run = variables["name"] or variables["id"]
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
                return {"model": {"bucket": None}}
        return {
            "viewer": {"id": "viewer", "entity": "team", "username": "user", "flags": "{}"},
            "serverInfo": {"features": []},
        }
