"""Starts a server on a free loopback port, keeps its log, and stops it."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from infersweep.errors import CaseFailed
from infersweep.execution.host import gpu_names, usable_cores
from infersweep.execution.processes import end_descendants
from infersweep.inputs.hub import local_folder, model_file
from infersweep.servers.access import Access
from infersweep.servers.config import Launch

HOST = "127.0.0.1"
_STOP_GRACE_S = 10.0


class Server:
    """A launched server. It runs in the worker's process group, so it also ends when the worker is killed."""

    def __init__(self, launch: Launch, model: str, log: Path, access: Access) -> None:
        self.launch, self.log, self._model, self._access = launch, log, model, access
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        self.root = f"http://{HOST}:{port}"

        def fill(word: str) -> str:
            return word.replace("{port}", str(port)).replace("{host}", HOST).replace("{model}", model)

        command = [fill(word) for word in (*(launch.command or self._transformers_command()), *launch.args)]
        # Snakemake sets the thread counts from --cores, which must not change a stored measurement.
        threads = {name: str(usable_cores()) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")}
        environment = {**os.environ, **threads, **{name: fill(value) for name, value in launch.env.items()}}
        log.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
            )
        except OSError as error:
            raise CaseFailed(f"Cannot start {command[0]!r}: {error.strerror}. Check launch.command and PATH.") from None
        self._first_error = self._last_line = ""
        self._logger = threading.Thread(target=self._keep_log, daemon=True)
        self._logger.start()

    @property
    def dtype(self) -> str | None:
        if not self.launch.engine:
            return None
        is_cpu = self.launch.device == "cpu" or (self.launch.device in (None, "auto") and not gpu_names())
        return self.launch.dtype or ("float32" if is_cpu else "auto")  # Most CPUs are several times slower in bfloat16.

    def extra_body(self, max_tokens: int) -> dict[str, Any]:
        """The built-in engine rejects ignore_eos, and has this way to fix the output's length."""
        return {"generation_config": json.dumps({"min_new_tokens": max_tokens})} if self.launch.engine else {}

    def context_limit(self) -> int | None:
        """The built-in engine does not report its limit. It takes the model's, unless an argument sets another."""
        is_models_own = self.launch.engine and not any("--max-model-len" in word for word in self.launch.args)
        path = model_file(self._model, "config.json") if is_models_own else None
        config = json.loads(path.read_bytes()) if path else {}
        limit: int | None = config.get("text_config", config).get("max_position_embeddings") or config.get(
            "n_positions"
        )
        return limit

    def require_running(self) -> None:
        if (code := self._process.poll()) is not None:
            self._logger.join(1)
            words = " ... ".join(dict.fromkeys(filter(None, [self._first_error, self._last_line])))
            raise CaseFailed(f'The server exited with code {code}. Its last words: "{words}". See {self.log}.')

    def stop(self) -> None:
        end_descendants(os.getpid(), _STOP_GRACE_S)
        self._process.wait()
        self._logger.join(1)

    def _keep_log(self) -> None:
        """Redacts each line before writing it, so that no secret is ever on disk."""
        assert self._process.stdout
        with self.log.open("a", buffering=1, encoding="utf-8") as log, self._process.stdout as output:
            for raw in output:
                line = self._access.redact(raw.decode(errors="replace"))
                log.write(line)
                self._last_line = line.strip()[:300] or self._last_line
                if not self._first_error and re.search(r"\w(Error|Exception): ", line):
                    self._first_error = self._last_line

    def _transformers_command(self) -> list[str]:
        if missing := [name for name in ("torch", "transformers", "fastapi", "uvicorn") if not find_spec(name)]:
            raise CaseFailed(f"{missing[0]} is not installed. Install infersweep with its [torch] extra.")
        if Path(self._model).is_file():
            raise CaseFailed(f"A server needs the weights too. Set model to the folder {local_folder(self._model)}.")
        serve = [sys.executable, "-m", "transformers.cli.transformers", "serve", "{model}"]
        address = ["--host", "{host}", "--port", "{port}"]
        return [*serve, *address, "--device", self.launch.device or "auto", "--dtype", str(self.dtype)]
