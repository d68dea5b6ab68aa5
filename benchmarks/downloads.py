"""Pinned public files, fetched once into a cache and checked before anything reads them."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from typing import NamedTuple


class DownloadError(Exception):
    pass


class Wheel(NamedTuple):
    """A wheel, read as a zip file and never installed. It comes from pip's own index."""

    name: str
    version: str
    sha256: str

    def __str__(self):
        return f"{self.name}=={self.version}"

    def save(self, path):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        command = [*pip, "--ignore-requires-python", "--dest", str(path.parent), str(self)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise OSError(done.stderr.strip())
        next(path.parent.glob("*.whl")).rename(path)


class GitHubFile(NamedTuple):
    repository: str
    commit: str
    path: str
    sha256: str

    def __str__(self):
        path = urllib.parse.quote(self.path)
        return f"https://raw.githubusercontent.com/{self.repository}/{self.commit}/{path}"

    def save(self, path):
        with urllib.request.urlopen(str(self), timeout=60) as reply, path.open("wb") as file:
            shutil.copyfileobj(reply, file)


def check(path, source):
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != source.sha256:
        raise DownloadError(f"{path} is not {source}: its SHA-256 is {found}, not {source.sha256}")


def fetch(source, cache):
    """The path of `source`, which the cache keeps under the name of its SHA-256."""
    path = Path(cache, source.sha256)
    if path.exists():
        check(path, source)
        return path
    os.makedirs(cache, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        partial = Path(scratch, "download")
        try:
            source.save(partial)
        except OSError as error:
            raise DownloadError(f"cannot fetch {source} ({error}); save it as {path}") from error
        check(partial, source)
        return partial.rename(path)
