"""A stand-in for the parts of S3's and GCS's XML interfaces that sinks use. It checks no signature."""

import threading
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.outside import Handler, Server

SECRET, TOKEN = "dummy-secret-key-0123456789", "dummy-session-token-0123456789"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": TOKEN}
_PAGE = 1000
_STAMP = "<LastModified>2026-01-01T00:00:00Z</LastModified>"


class _Handler(Handler):
    def end_headers(self):
        self.send_header("etag", '"0"')
        self.send_header("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        if self.server.moved_to:
            self.send_header("location", self.server.moved_to + self.path)
        super().end_headers()

    def do_PUT(self):
        bucket, url, body = self.server, urlsplit(self.path), self.body()
        name, query = unquote(url.path).removeprefix("/bucket").lstrip("/"), dict(parse_qsl(url.query, True))
        bucket.seen.append((self.command, self.path, self.headers))
        bucket.asked.set()
        bucket.answering.wait()
        if bucket.status:
            return self.answer(bucket.status, f"<Error>{self.headers}{SECRET}</Error>".encode())
        if self.command == "PUT":
            once = self.headers["if-none-match"] == "*" or self.headers["x-goog-if-generation-match"] == "0"
            if once and name in bucket.objects:
                return self.answer(412)
            bucket.objects[name] = body
            return self.answer(200)
        if self.command == "DELETE":
            if bucket.locked:
                return self.answer(403)
            bucket.objects.pop(name, None)
            return self.answer(204)
        if name:
            return self.answer(200, bucket.objects[name]) if name in bucket.objects else self.answer(404)
        page, item = ("ListVersionsResult", "Version") if "versions" in query else ("ListBucketResult", "Contents")
        names = sorted(key for key in bucket.objects if key.startswith(query["prefix"]))
        if query.get("version-id-marker") == "" or ("version-id-marker" in query and not query.get("key-marker")):
            return self.answer(400, b"<Error><Code>InvalidArgument</Code></Error>")
        if "delimiter" in query:
            names = sorted({key[: key.index("/", len(query["prefix"])) + 1] for key in names})
        names = [key for key in names if key > query.get("key-marker", query.get("continuation-token", ""))]
        names, rest = names[:_PAGE], names[_PAGE:]
        if "delimiter" in query:
            items = [f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" for folder in names]
        else:
            about = f"<Size>1</Size><VersionId>null</VersionId><IsLatest>true</IsLatest>{_STAMP}"
            items = [f"<{item}><Key>{key}</Key>{about}</{item}>" for key in names]
        if rest:
            marker = "NextKeyMarker" if "versions" in query else "NextContinuationToken"
            items.append(f"<IsTruncated>true</IsTruncated><{marker}>{names[-1]}</{marker}>")
        if rest and "versions" in query and "delimiter" not in query:
            items.append("<NextVersionIdMarker>null</NextVersionIdMarker>")
        return self.answer(200, f"<{page}>{''.join(items)}</{page}>".encode())

    do_GET = do_DELETE = do_PUT


class Bucket(Server):
    def __init__(self, tls=None):
        self.objects, self.status, self.moved_to = {}, None, None
        self.locked = False
        self.asked, self.answering = threading.Event(), threading.Event()
        self.answering.set()
        super().__init__(_Handler, tls)

    def url(self, service="s3"):
        return f"{service}://bucket/team/a?endpoint=http://{self.address}"

    def __exit__(self, *_):
        self.answering.set()
        super().__exit__()
