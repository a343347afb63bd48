"""Fetches a program from conda-forge into the user's cache, once."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from kms_pipeline.spec.errors import KmsError, TransientError

FETCH_SECONDS = 900
_COMPLETE = ".complete"


def cache_folder() -> Path:
    if given := os.environ.get("KMS_CACHE_DIR"):
        return Path(given).resolve()
    if os.geteuid() == 0:
        return Path("/var/cache/kms-pipeline")  # Root's servers run as nobody, who cannot enter root's home.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kms-pipeline"


def fetched(package: str) -> list[Path]:
    """The `bin` folders of the versions that are in the cache."""
    return [marker.parent / "bin" for marker in cache_folder().glob(f"{package}-*/{_COMPLETE}")]


def fetch(package: str, major: int) -> Path:
    """The `bin` folder of this package."""
    prefix = cache_folder() / f"{package}-{major}"
    if (prefix / _COMPLETE).exists():
        return prefix / "bin"
    try:
        if not prefix.parent.exists():
            prefix.parent.mkdir(parents=True, exist_ok=True)
            prefix.parent.chmod(0o755)
        with (prefix.parent / "fetch.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (prefix / _COMPLETE).exists():
                print(f"Fetching {package} {major} from conda-forge into {prefix}, once.", file=sys.stderr)
                _install_in_child(f"{package} {major}.*", prefix, lock.fileno())
                (prefix / _COMPLETE).touch()
    except OSError as error:
        raise KmsError(
            f"Cannot write to {prefix.parent}: {error.strerror}. Name another folder in KMS_CACHE_DIR."
        ) from None
    return prefix / "bin"


def _install_in_child(spec: str, prefix: Path, lock: int) -> None:
    """A child has its own umask and event loop. It holds the lock too, in case it outlives this process."""
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__, spec, prefix],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            umask=0o022,
            pass_fds=[lock],
            timeout=FETCH_SECONDS,
        )
    except subprocess.TimeoutExpired:
        reason = f"it did not finish in {FETCH_SECONDS} seconds"
    else:
        if child.returncode == 0:
            return
        reason = " ".join(child.stderr.split())
    raise TransientError(f"Cannot fetch {spec} from conda-forge: {reason}. Check the network, or install it.")


async def _install(spec: str, prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    downloads = prefix / ".downloads"
    records = await solve(
        [os.environ.get("KMS_CONDA_CHANNEL") or "conda-forge"],
        [spec],
        gateway=Gateway(cache_dir=downloads / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads)


if __name__ == "__main__":
    import asyncio

    try:
        asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:  # rattler's errors share no base class
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
