"""A real PostgreSQL, and a PgBouncer before it, on loopback, for tests and benchmarks.

The programs come from `PG_BIN`, the PATH or `pg_config`. Failing those, conda-forge's build is
installed once into the user's cache.
"""

import fcntl
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

PROGRAMS = ("initdb", "pg_ctl", "postgres", "createdb")
USER = "stepwell"


def _candidates() -> Iterator[Path]:
    if named := os.environ.get("PG_BIN"):
        yield Path(named)
    if found := shutil.which("initdb"):
        yield Path(found).resolve().parent
    if found := shutil.which("pg_config"):
        said = subprocess.run([found, "--bindir"], capture_output=True, text=True, check=False)
        yield Path(said.stdout.strip())
    yield from_conda_forge("postgresql")


def from_conda_forge(package: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    if os.geteuid() == 0:
        cache = Path("/var/cache")  # The server's account cannot enter root's home.
    prefix = cache / f"stepwell-{package}"
    cache.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
            if conda is None:
                raise RuntimeError(f"Install {package}, or micromamba to fetch it.")
            shutil.rmtree(prefix, ignore_errors=True)
            channel = ["--override-channels", "-c", "conda-forge"]
            _run([conda, "create", "-y", "-p", prefix, *channel, package])
            (prefix / "installed").touch()
    return prefix / "bin"


def _run(command: list[Any], **options: Any) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def _ram() -> str | None:
    """The suite's databases are some 100,000 files, which a disk can take minutes to delete."""
    roomy = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 6 * 2**30
    return "/dev/shm" if roomy else None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    """A server with its own directory and port, so that any number can run at once."""

    def __init__(self, *, durable: bool = False) -> None:
        self.password = secrets.token_hex(12)
        self._durable = durable
        self._databases = 0

    def __enter__(self) -> Self:
        self._bin = next(d for d in _candidates() if all((d / p).exists() for p in PROGRAMS))
        self._home = Path(
            tempfile.mkdtemp(prefix="stepwell-pg-", dir=None if self._durable else _ram())
        )
        self._data = self._home / "data"
        self._account: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._home, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        secret = self._home / "password"
        secret.write_text(self.password)
        secret.chmod(0o644)
        login = ["-U", USER, "-A", "scram-sha-256", f"--pwfile={secret}"]
        self._call("initdb", "-D", self._data, *login, "-E", "UTF8", "--locale=C", "--no-sync")
        self.port = _free_port()
        with (self._data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\n")
            settings.write(f"unix_socket_directories = ''\nfsync = {self._durable}\n")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.running:
            self._call("pg_ctl", "-D", self._data, "-m", "immediate", "stop")
        shutil.rmtree(self._home)

    @property
    def running(self) -> bool:
        return (self._data / "postmaster.pid").exists()

    @property
    def pid(self) -> int:
        return int((self._data / "postmaster.pid").read_text().split()[0])

    def start(self) -> None:
        if not self.running:
            self._call("pg_ctl", "-D", self._data, "-l", self._home / "log", "-w", "start")

    def stop(self) -> None:
        self._call("pg_ctl", "-D", self._data, "-m", "fast", "-w", "stop")

    def new_database(self, like: str | None = None) -> str:
        """The URL of an empty database, or of a copy of the idle one whose URL is `like`."""
        self._databases += 1
        name = f"db{self._databases}"
        template = ["-T", like.rpartition("/")[2]] if like else []
        self._call("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", USER, *template, name)
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{name}"

    @contextmanager
    def pooler(self, *settings: str, files: Sequence[Path] = ()) -> Iterator[int]:
        """The port of a PgBouncer in transaction mode. `settings` may name `files` by their names.

        It wipes a session after every transaction, so whatever leans on one fails at once.
        """
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        program = program or str(from_conda_forge("pgbouncer") / "pgbouncer")
        port = _free_port()
        folder = self._home / f"pooler-{port}"
        folder.mkdir()
        lines = [
            *("[databases]", f"* = host=127.0.0.1 port={self.port}", "[pgbouncer]"),
            *("listen_addr = 127.0.0.1", f"listen_port = {port}", "unix_socket_dir ="),
            *("auth_type = scram-sha-256", "auth_file = users", "pool_mode = transaction"),
            *("default_pool_size = 2", "server_round_robin = 1", "server_reset_query_always = 1"),
            *settings,
        ]
        version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
        if tuple(map(int, version.stdout.split()[1].split(".")[:2])) >= (1, 21):
            lines.append("max_prepared_statements = 0")  # Older ones have no other way.
        texts = {file.name: file.read_text() for file in files}
        texts |= {"ini": "\n".join(lines), "users": f'"{USER}" "{self.password}"\n'}
        for name, text in texts.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o644)
        folder.chmod(0o755)
        with subprocess.Popen([program, "-q", "ini"], cwd=folder, **self._account) as process:
            try:
                while not _listening(port):
                    assert process.poll() is None, "PgBouncer did not start."
                    time.sleep(0.01)
                yield port
            finally:
                process.kill()

    def _call(self, program: str, *arguments: Any) -> None:
        env = {"PATH": os.environ.get("PATH", ""), "LC_ALL": "C", "PGPASSWORD": self.password}
        _run([self._bin / program, *arguments], cwd=self._home, env=env, **self._account)
