"""Listings of more than one page."""

import pytest

from bernstein.crypto.canonical import sha256
from tests.support.buckets import KEYS, Bucket

CREDENTIALS = KEYS | {"R2_ACCESS_KEY_ID": "dummy-id", "R2_SECRET_ACCESS_KEY": "dummy", "GOOGLE_BEARER_TOKEN": "dummy"}


@pytest.mark.parametrize("service", ["s3", "r2", "gcs"])
def test_a_sink_with_over_a_thousand_logs_and_objects_is_listed_to_its_end(project, service):
    project.env |= CREDENTIALS
    with Bucket() as bucket:
        project("audit", "sink", "add", bucket.url(service), code=0)
        for number in range(1200):
            bucket.objects[f"team/a/{number:032}/checkpoints/x"] = b""
            # These sort before the log's own checkpoint, which is then on the second page.
            bucket.objects[f"team/a/{project.key_dir.name}/aside/{sha256(b'%d' % number)}"] = b""
        [found] = project.json("audit", "verify", "--against", bucket.url(service))["sinks"]
    assert (len(found["other_logs"]), found["checkpoints"]) == (1200, 1)
