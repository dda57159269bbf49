"""Serves data sets on loopback as the Hugging Face hub does, to redco and to the `datasets` package."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse


def git_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def entries_of(files: dict[str, bytes]) -> list[dict]:
    folders = {name.rsplit("/", depth)[0] for name in files for depth in range(1, name.count("/") + 1)}
    entries = [{"type": "directory", "path": name, "oid": "0" * 40, "size": 0} for name in folders]
    entries += [
        {"type": "file", "path": name, "oid": git_hash(data), "size": len(data)} for name, data in files.items()
    ]
    return sorted(entries, key=lambda entry: entry["path"])


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *words):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        address = urlparse(self.path)
        found = re.fullmatch(r"(?:/api)?/datasets/([\w-]+/[\w-]+)(?:/([\w-]+)/[^/]+/?(.*))?", address.path)
        if not found or found[1] not in self.server.repositories:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        files, action, path = self.server.repositories[found[1]], found[2], unquote(found[3] or "")
        commit = git_hash(repr(files).encode())
        if action in (None, "revision"):
            return self.reply({"id": found[1], "sha": commit, "siblings": [{"rfilename": name} for name in files]})
        if action == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.reply([entry for entry in entries_of(files) if entry["path"] in asked])
        if action == "tree":
            inside = re.escape(path + "/" if path else "") + (
                ".+" if "recursive=true" in address.query.lower() else "[^/]+"
            )
            if entries := [entry for entry in entries_of(files) if re.fullmatch(inside, entry["path"])]:
                return self.reply(entries)
        if action == "resolve" and path in files:
            self.server.fetched.add(path)
            return self.reply(files[path], ETag=f'"{git_hash(files[path])}"', X_Repo_Commit=commit)
        self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)

    do_HEAD = do_POST = do_GET


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repositories: dict[str, dict[str, bytes]] = {}
        self.fetched: set[str] = set()
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()
