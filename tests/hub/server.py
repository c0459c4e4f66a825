"""A small Hub on loopback: enough of its API for the real clients to push and pull, and to fail on demand."""

import base64
import hashlib
import json
import re
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

USER = "ada"
WRITE_TOKEN, READ_TOKEN = "made-up-write-token", "made-up-read-token"
DROP = "drop"
_LFS = (".safetensors", ".parquet", ".png", ".bin", ".pt")
_API = r"/api/(?P<kind>model|dataset)s/(?P<id>[^/]+/[^/]+)"
_PAGE = r"/(?:(?P<kind>dataset)s/)?(?P<id>[^/]+/[^/]+)"


class Refusal(Exception):
    def __init__(self, status, code="", message="Refused"):
        self.status, self.headers = status, {"X-Error-Code": code, "X-Error-Message": message}


def _oid(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _sha256(content):
    return hashlib.sha256(content).hexdigest()


def _etag(path, content):
    return _sha256(content) if path.endswith(_LFS) else _oid(content)


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)

    def commit(self, branch, files):
        sha = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha

    def sha(self, revision):
        sha = self.branches.get(revision, revision)
        if sha not in self.commits:
            raise Refusal(404, "RevisionNotFound")
        return sha

    def files(self, revision="main"):
        return self.commits[self.sha(revision)]


class Hub(ThreadingHTTPServer):
    """`fault(method, path)` may return a status to answer with, a Refusal or DROP. `log` has each request served.

    As a `mirror`, it answers with a bare status, and none of the headers that say what was wrong.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.log, self.fault = {}, {}, [], None
        self.mirror = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, kind, repo_id, files=(), **options):
        repo = self.repos[kind, repo_id] = Repo(**options)
        repo.commit("main", {".gitattributes": b"*.safetensors filter=lfs\n", **dict(files)})
        return repo


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        path = urlsplit(self.path).path
        fault = self.server.fault and self.server.fault(self.command, path)
        if fault == DROP:
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        status, headers = 200, {}
        try:
            if fault:
                raise fault if isinstance(fault, Refusal) else Refusal(fault)
            if self.token not in ("", WRITE_TOKEN, READ_TOKEN):
                raise Refusal(401, message="Invalid credentials in Authorization header")
            answer = self.route(path)
            self.server.log.append((self.command, path))
            if isinstance(answer, tuple):
                status, headers, answer = answer
        except Refusal as refusal:
            status, headers, answer = refusal.status, refusal.headers, {"error": refusal.headers["X-Error-Message"]}
            headers = {} if self.server.mirror else headers
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def route(self, path):
        for methods, pattern, action in ROUTES:
            if self.command in methods and (found := re.fullmatch(pattern, path)):
                parts = {name: unquote(value) for name, value in found.groupdict().items() if value}
                if "id" in parts:
                    self.id = parts.pop("id")
                    self.repo = self.server.repos.get((parts.pop("kind", "model"), self.id))
                    if not self.repo or (self.repo.private and not self.token):
                        raise Refusal(404 if self.token else 401, "RepoNotFound")
                return action(self, **parts)
        raise Refusal(404, message=f"This server has no {self.command} {path}")

    def may_write(self):
        if self.token != WRITE_TOKEN or not self.id.startswith(f"{USER}/"):
            raise Refusal(403 if self.token else 401, message="You may not write here")
        return {}

    def create(self):
        asked = json.loads(self.body)
        self.id, kind = f"{asked['organization'] or USER}/{asked['name']}", asked.get("type", "model")
        self.may_write()
        answer = {"url": f"{self.server.url}/{'datasets/' * (kind == 'dataset')}{self.id}"}
        if (kind, self.id) in self.server.repos:
            return 409, {}, answer
        self.server.add(kind, self.id, private=asked.get("visibility") == "private" or bool(asked.get("private")))
        return answer

    def info(self, revision="main"):
        siblings = [{"rfilename": path} for path in self.repo.files(revision)]
        access = {"private": self.repo.private, "gated": self.repo.gated and "manual"}
        return {"id": self.id, "sha": self.repo.sha(revision), "siblings": siblings} | access

    def entries(self, revision):
        found = {}
        for path, content in self.repo.files(revision).items():
            for end in (slash.start() for slash in re.finditer("/", path)):
                found[path[:end]] = {"type": "directory", "path": path[:end], "oid": "0" * 40, "size": 0}
            found[path] = {"type": "file", "path": path, "oid": _oid(content), "size": len(content)}
            if path.endswith(_LFS):
                found[path]["lfs"] = {"oid": _sha256(content), "size": len(content), "pointerSize": 130}
        return found

    def tree(self, revision, folder=""):
        entries, deep = self.entries(revision), "recursive=true" in self.path.lower()
        if folder and entries.get(folder, {}).get("type") != "directory":
            raise Refusal(404, "EntryNotFound")
        inside = {path: entry for path, entry in entries.items() if not folder or path.startswith(f"{folder}/")}
        return [entry for path, entry in inside.items() if deep or path.rpartition("/")[0] == folder]

    def paths_info(self, revision):
        entries = self.entries(revision)
        return [entries[path] for path in parse_qs(self.body.decode())["paths"] if path in entries]

    def refs(self):
        branches = self.repo.branches.items()
        listed = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": sha} for name, sha in branches]
        return {"branches": listed, "converts": [], "tags": []}

    def branch(self, name):
        self.may_write()
        if self.command == "DELETE":
            del self.repo.branches[name]
        elif name in self.repo.branches:
            raise Refusal(409)
        else:
            self.repo.branches[name] = self.repo.sha(json.loads(self.body).get("startingPoint", "main"))
        return {}

    def preupload(self, revision):
        self.may_write()
        files, answers = self.repo.files(revision), []
        for path in (file["path"] for file in json.loads(self.body)["files"]):
            mode, oid = "lfs" if path.endswith(_LFS) else "regular", _etag(path, files[path]) if path in files else None
            answers.append({"path": path, "uploadMode": mode, "shouldIgnore": False, "oid": oid})
        return {"files": answers}

    def lfs_batch(self):
        self.may_write()
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if item["oid"] not in self.server.blobs:
                item["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{item['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def lfs_put(self, oid):
        if _sha256(self.body) != oid:
            raise Refusal(400)
        self.server.blobs[oid] = self.body
        return {}

    def commit(self, revision):
        self.may_write()
        files = dict(self.repo.files(revision))
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit") not in (None, self.repo.branches[revision]):
                raise Refusal(412)
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif key == "deletedFile":
                del files[value["path"]]
        sha = self.repo.commit(revision, files)
        return {"commitOid": sha, "commitUrl": f"{self.server.url}/{self.id}/commit/{sha}"}

    def resolve(self, revision, path):
        if self.repo.gated:
            raise Refusal(403 if self.token else 401, "GatedRepo")
        headers, content = {"X-Repo-Commit": self.repo.sha(revision)}, self.repo.files(revision).get(path)
        if content is None:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, {}
        headers["ETag"] = f'"{_etag(path, content)}"'
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, end = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
            return 206, headers | {"Content-Range": f"bytes {start}-{end}/{len(content)}"}, content[start : end + 1]
        return 200, headers, content


ROUTES = [
    ("POST", "/api/repos/create", Handler.create),
    ("POST", "/api/validate-yaml", lambda handler: {}),
    ("GET", _API + r"(?:/revision/(?P<revision>[^/]+))?", Handler.info),
    ("GET", _API + "/auth-check/write", Handler.may_write),
    ("GET", _API + r"/tree/(?P<revision>[^/]+)(?:/(?P<folder>.*))?", Handler.tree),
    ("POST", _API + r"/paths-info/(?P<revision>[^/]+)", Handler.paths_info),
    ("GET", _API + "/refs", Handler.refs),
    ("POST DELETE", _API + r"/branch/(?P<name>[^/]+)", Handler.branch),
    ("POST", _API + r"/preupload/(?P<revision>[^/]+)", Handler.preupload),
    ("POST", _API + r"/commit/(?P<revision>[^/]+)", Handler.commit),
    ("POST", _PAGE + r"\.git/info/lfs/objects/batch", Handler.lfs_batch),
    ("PUT", r"/lfs/(?P<oid>\w+)", Handler.lfs_put),
    ("GET HEAD", _PAGE + r"/resolve/(?P<revision>[^/]+)/(?P<path>.+)", Handler.resolve),
]
