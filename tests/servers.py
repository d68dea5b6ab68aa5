"""Real servers on loopback, for the tests of stores and databases.

A test whose server is not installed is skipped, unless REQUIRE_SERVERS is set, as it is in CI.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import pytest
from helpers import wait_until

PASSWORD = "made-up-password"


def _program(name, *other_places):
    """Find it on the PATH, or in the folders that match these globs."""
    folders = [os.environ["PATH"], *(folder for place in other_places for folder in glob(place))]
    if (path := shutil.which(name, path=os.pathsep.join(folders))) is None:
        (pytest.fail if os.getenv("REQUIRE_SERVERS") else pytest.skip)(f"{name} is not installed.")
    return path


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _serving(command, is_ready, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **options) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_ready(), 90)
            assert server.poll() is None, f"{command[0]} did not start"
            yield
        finally:
            server.terminate()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def postgresql_server():
    """Yields the URI of an empty database."""
    programs = Path(_program("initdb", "/usr/lib/postgresql/*/bin")).resolve().parent
    port, user = _free_port(), "nobody" if os.geteuid() == 0 else None  # it refuses to be root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        setup = "-D data -U tester -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        initdb = [programs / "initdb", *setup.split()]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        with _serving(
            [programs / "postgres", "-D", "data", "-F", "-k", "", *address],
            lambda: subprocess.run([programs / "pg_isready", "-q", *address]).returncode == 0,
            **options,
        ):
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/postgres"


@contextmanager
def azure_server():
    """Yields the storage options of Azurite, with one empty container, `lake`."""
    import adlfs

    port, key = _free_port(), "bWFkZS11cC1rZXk="
    flags = "--inMemoryPersistence --disableTelemetry --skipApiVersionCheck --blobHost 127.0.0.1"
    with _serving(
        [_program("azurite-blob"), *flags.split(), "--blobPort", port],
        lambda: _is_listening(port),
        env=os.environ | {"AZURITE_ACCOUNTS": f"tester:{key}"},
    ):
        options = {
            "connection_string": "DefaultEndpointsProtocol=http;AccountName=tester;"
            f"AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/tester;"
        }
        adlfs.AzureBlobFileSystem(**options).mkdir("lake")
        yield options


@contextmanager
def google_server():
    """Yields the storage options of an emulator of Cloud Storage, with one empty bucket, `lake`."""
    port = _free_port()
    flags = f"start --host 127.0.0.1 --port {port} --in-memory --default-bucket lake"
    with _serving(
        [sys.executable, "-m", "gcp_storage_emulator", *flags.split()], lambda: _is_listening(port)
    ):
        yield {"token": "anon", "project": "test", "endpoint_url": f"http://127.0.0.1:{port}"}
