"""One object put and got by each library's fastest calls, and nothing else.

`python -m benchmarks.s3_bare LIBRARY BUCKET` prints wall and CPU seconds as JSON. It puts
the object twice: as one prebuilt part sent again and again, which the library does fastest, and as
unique data, which a benchmark must send. It checks nothing that it reads. The native libraries get
the heap that a rank gives them.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from storagebench.measure.payload import Payload
from storagebench.storage.s3.transport import keep_heap

PART_BYTES = 16 << 20
PARTS = 32
SIZE_BYTES = PARTS * PART_BYTES
THREADS = 8
KEY = "bare"
CONTENT = Payload("bare").content(0, KEY)

# Put the whole object, unique or not; get the part that starts at an offset.
Calls = tuple[Callable[[bool], object], Callable[[int], object]]


def filled(buffer: memoryview, number: int) -> memoryview:
    CONTENT.fill(buffer, number * PART_BYTES)
    return buffer


def minio_calls(bucket: str, part: bytes, threads: ThreadPoolExecutor) -> Calls:
    import urllib3
    from minio import Minio
    from minio.datatypes import Part

    class Unhashed(Minio):
        def _build_headers(self, host, headers=None, body=None, creds=None):
            headers, date = super()._build_headers(host, headers, None, creds)
            headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD"
            headers["Content-Length"] = str(len(body or b""))
            return headers, date

    client = Unhashed(
        os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"),
        os.environ["AWS_ACCESS_KEY_ID"],
        os.environ["AWS_SECRET_ACCESS_KEY"],
        secure=False,
        region=os.environ["AWS_REGION"],
        http_client=urllib3.PoolManager(maxsize=THREADS, retries=False),
    )
    buffers, own = [bytearray(part) for _ in range(THREADS)], threading.local()

    def own_buffer() -> memoryview:
        own.buffer = getattr(own, "buffer", None) or memoryview(buffers.pop())
        return own.buffer

    def send(upload: str, unique: bool, number: int) -> str:
        body = filled(own_buffer(), number) if unique else part
        return client._upload_part(bucket, KEY, body, None, upload, number)

    def put(unique: bool) -> None:
        upload = client._create_multipart_upload(bucket, KEY, {})
        numbers = range(1, PARTS + 1)
        etags = threads.map(partial(send, upload, unique), numbers)
        client._complete_multipart_upload(bucket, KEY, upload, list(map(Part, numbers, etags)))

    def get(offset: int) -> None:
        response = client.get_object(bucket, KEY, offset, PART_BYTES)
        response._fp.readinto(own_buffer())
        response.release_conn()

    return put, get


def s3torchconnector_calls(bucket: str, part: bytes, threads: ThreadPoolExecutor) -> Calls:
    from s3torchconnectorclient._mountpoint_s3_client import MountpointS3Client

    client = MountpointS3Client(
        os.environ["AWS_REGION"],
        endpoint=os.environ["AWS_ENDPOINT_URL"],
        force_path_style=True,
        part_size=PART_BYTES,
        # Its fewest connections, ten, which eight threads get too.
        throughput_target_gbps=3.8,
    )
    buffer = memoryview(bytearray(part))

    def put(unique: bool) -> None:
        stream = client.put_object(bucket, KEY)
        for number in range(PARTS):
            stream.write(bytes(filled(buffer, number)) if unique else part)
        stream.close()

    return put, lambda start: sum(
        map(len, client.get_object(bucket, KEY, start, start + PART_BYTES))
    )


def s3dlio_calls(bucket: str, part: bytes, threads: ThreadPoolExecutor) -> Calls:
    os.environ["S3DLIO_UNSIGNED_PAYLOAD"] = "1"
    sys.modules["s3dlio.torch"] = sys.modules["s3dlio.jax_tf"] = None
    import s3dlio

    uri = f"s3://{bucket}/{KEY}"
    s3dlio.exists(uri)
    # One for each part: a slow part's buffer may be borrowed until the end.
    buffers = [memoryview(bytearray(part)) for _ in range(PARTS)]

    def put(unique: bool) -> None:
        writer = s3dlio.MultipartUploadWriter(bucket, KEY, PART_BYTES, max_in_flight=THREADS)
        for number in range(PARTS):
            writer.write(filled(buffers[number], number) if unique else part)
        writer.close()

    return put, lambda offset: len(s3dlio.get_range(uri, offset, PART_BYTES))


CALLS = {"minio": minio_calls, "s3torchconnector": s3torchconnector_calls, "s3dlio": s3dlio_calls}


def timed(work: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def main(library: str, bucket: str) -> None:
    with ThreadPoolExecutor(THREADS) as threads:
        put, get = CALLS[library](bucket, os.urandom(PART_BYTES), threads)
        if library != "minio":
            keep_heap(THREADS, PART_BYTES)
        write = timed(lambda: put(False))
        read = timed(lambda: list(threads.map(get, range(0, SIZE_BYTES, PART_BYTES))))
    # A new client, as the first has its buffers in memory by now.
    with ThreadPoolExecutor(THREADS) as threads:
        put, _ = CALLS[library](bucket, os.urandom(PART_BYTES), threads)
        unique = timed(lambda: put(True))
    print(json.dumps({"write": write, "read": read, "unique write": unique}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
