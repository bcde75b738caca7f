"""A real S3 server and a real Dask cluster on loopback, for benchmarks and for tests."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

HOST, BUCKET = "127.0.0.1", "bucket"
KEY, SECRET = "dummy-key", "dummy-secret-7f3a9c"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [bound.getsockname()[1] for bound in sockets]


@contextmanager
def process(command, log, **options):
    with log.open("ab") as output:
        started = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield started
    finally:
        started.kill()
        started.wait()


def wait_until(is_ready, log, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Exception):
            if is_ready():
                return
        time.sleep(0.2)
    raise TimeoutError(f"The server did not start:\n{log.read_text()[-2000:]}")


@contextmanager
def aws_settings(**settings):
    """Point this process, and those that it starts, at nothing but what is given."""
    from aliquot.io.s3 import file_system_of

    environment = {name: v for name, v in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL": os.environ.get("AWS_ENDPOINT_URL", f"http://{HOST}:9"),
        "AWS_MAX_ATTEMPTS": "2",
        **settings,
    }
    with patch.dict(os.environ, environment, clear=True):
        file_system_of.cache_clear()
        try:
            yield
        finally:
            file_system_of.cache_clear()


@contextmanager
def s3_server(folder):
    """SeaweedFS with one empty bucket, and this process set to use it. Yields its process."""
    from aliquot.io.s3 import file_system

    if not (weed := shutil.which("weed")):
        raise RuntimeError("Install SeaweedFS, and put `weed` on the PATH.")
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", "-dir=.", "-s3.config=s3.json", "-master.telemetry=false"]
    command += [f"-ip={HOST}", f"-ip.bind={HOST}", "-s3.port.iceberg=0", "-volume.max=64"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    log = folder / f"weed-{ports['s3.port']}.log"
    with (
        aws_settings(AWS_ENDPOINT_URL=f"http://{HOST}:{ports['s3.port']}"),
        process(command, log, cwd=folder) as server,
    ):
        wait_until(lambda: file_system().call_s3("list_buckets"), log)
        if not file_system().exists(BUCKET):
            file_system().mkdir(BUCKET)
        # A new server holds its second write back for 15 seconds.
        for _ in range(2):
            wait_until(lambda: file_system().pipe_file(f"{BUCKET}/ready", bytes(999)) or True, log)
        file_system().rm_file(f"{BUCKET}/ready")
        yield server


class Dask:
    """A `dask scheduler` and `dask worker` processes of one thread each."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self.log, self.workers = folder / "dask.log", []
        [port] = free_ports(1)
        self.address = f"tcp://{HOST}:{port}"
        self.scheduler = self._start("scheduler", f"--port={port}")

    def fill(self, count=2):
        """Start workers until there are this many."""
        from distributed import Client

        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            options = ("--nthreads=1", "--no-nanny", "--memory-limit=0")
            self.workers.append(self._start("worker", self.address, *options))
        with Client(self.address, timeout=90, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == count, self.log)

    def _start(self, role, *options):
        command = [Path(sys.executable).with_name("dask"), role, *options, f"--host={HOST}"]
        command += ["--no-dashboard", f"--dashboard-address={HOST}:0"]
        return self._stack.enter_context(process(command, self.log, cwd=self._folder))


@contextmanager
def dask_cluster(folder, workers=2):
    with ExitStack() as stack:
        cluster = Dask(stack, folder)
        cluster.fill(workers)
        yield cluster
