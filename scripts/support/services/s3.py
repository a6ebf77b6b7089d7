"""Makes the bucket that the scripts use on their own MinIO."""

import hashlib
import hmac
import http.client
import time
from contextlib import closing

BUCKET = "minke"
# MinIO's default, as both the access key and the secret.
KEY = "minioadmin"
REGION = "us-east-1"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _signed_headers(method: str, host: str, path: str) -> dict[str, str]:
    """AWS Signature Version 4, for a request without query or body."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": host, "x-amz-content-sha256": _digest(""), "x-amz-date": now}
    names = ";".join(headers)
    lines = [f"{name}:{value}" for name, value in headers.items()]
    request = "\n".join([method, path, "", *lines, "", names, _digest("")])
    scope = f"{now[:8]}/{REGION}/s3/aws4_request"
    signature = f"AWS4{KEY}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{_digest(request)}"]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    fields = f"Credential={KEY}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {fields}"}


def create_bucket(address: str) -> bool:
    """Whether the server has answered that the bucket exists now."""
    path = f"/{BUCKET}"
    try:
        with closing(http.client.HTTPConnection(address, timeout=2)) as connection:
            connection.request("PUT", path, headers=_signed_headers("PUT", address, path))
            return connection.getresponse().status in (http.client.OK, http.client.CONFLICT)
    except (OSError, http.client.HTTPException):
        return False
