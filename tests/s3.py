"""moto's S3 server, for a user whose rights end at one prefix.

It answers as AWS does to the policy in jobs/aws_roles.yaml. Keys under READ_ONLY cannot be written.
"""

import socket
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from subprocess import DEVNULL
from urllib.parse import parse_qs

import boto3

from tests.clusters import ended_at_exit, wait_until
from tests.conftest import ROOT

BUCKET, PREFIX = "bucket", "team"
HOME = f"s3://{BUCKET}/{PREFIX}"
READ_ONLY = f"{PREFIX}/shelf"
_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


@contextmanager
def s3_server(host="127.0.0.1"):
    """Yields the variables of that user, and a client of the bucket's owner."""
    with socket.socket() as free:
        free.bind((host, 0))
        port = free.getsockname()[1]
    url = f"http://{host}:{port}"
    variables = {
        "AWS_ENDPOINT_URL": url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "member",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    command = [sys.executable, "-m", "tests.s3", host, str(port)]
    with ended_at_exit(command, cwd=ROOT, stderr=DEVNULL):
        wait_until(lambda: socket.socket().connect_ex((host, port)) == 0)
        keys = {"aws_access_key_id": "owner", "aws_secret_access_key": "test"}
        owner = boto3.client("s3", "us-east-1", endpoint_url=url, **keys)
        owner.create_bucket(Bucket=BUCKET)
        yield variables, owner


def start_outage(owner, seconds):
    """For so long, the server answers every request with 503."""
    connection = HTTPConnection(owner.meta.endpoint_url.removeprefix("http://"), timeout=10)
    connection.request("GET", f"/outage?{seconds}")
    connection.getresponse().read()
    connection.close()


def keys(owner, prefix):
    listed = owner.list_objects_v2(Bucket=BUCKET, Prefix=f"{PREFIX}/{prefix}").get("Contents", [])
    names = (each["Key"].removeprefix(f"{PREFIX}/") for each in listed)
    return [name for name in names if not name.endswith("/")]


def _is_allowed(request):
    if "Credential=owner/" in request.get("HTTP_AUTHORIZATION", ""):
        return True
    query, method = parse_qs(request["QUERY_STRING"], True), request["REQUEST_METHOD"]
    key = request["PATH_INFO"].removeprefix(f"/{BUCKET}").lstrip("/")
    if "delete" in query:  # The keys are in the body.
        return True
    if not key and method == "GET":
        key = query.get("prefix", [""])[0]
    if key.startswith(f"{READ_ONLY}/"):
        return method in ("GET", "HEAD")
    return key == PREFIX or key.startswith(f"{PREFIX}/")


def _serve(host, port):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import run_simple

    moto, back_at = DomainDispatcherApplication(create_backend_app), 0.0

    def guarded(request, respond):
        nonlocal back_at
        if request["PATH_INFO"] == "/outage":
            back_at = time.monotonic() + float(request["QUERY_STRING"])
        if time.monotonic() < back_at:
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond("503 Slow Down", [("Content-Type", "application/xml")])
            return [_SLOW_DOWN]
        if _is_allowed(request):
            return moto(request, respond)
        respond("403 Forbidden", [("Content-Type", "application/xml")])
        return [_DENIED]

    run_simple(host, port, guarded, threaded=True)


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
