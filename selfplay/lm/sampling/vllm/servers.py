"""The HTTP client for vLLM servers: routing, loading adapters, retries and failover."""

import logging
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from selfplay.config.sections import SamplerConfig
from selfplay.lm.lora.adapters import Adapter
from selfplay.lm.lora.naming import NO_ALIASES, LayerNames, checkpoint_names
from selfplay.support.errors import Outage, SelfplayError
from selfplay.support.secrets import hidden
from selfplay.support.stops import pause

log = logging.getLogger(__name__)

LONGEST_WAIT, COOLDOWN_SECONDS, CONNECT_SECONDS = 60, 30, 10
LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""vLLM takes no other value for --max-lora-rank."""
_STATED_LIMIT = re.compile(r"(?:maximum (?:context|model) length (?:is|of) |max_model_len=(?:\w+=)?)(\d+)")


class TooLong(SelfplayError):
    """A server refused a request for its length. `Servers.context_length` is now below that."""


class _Unavailable(Exception):
    """Worth trying again, here or on another server."""


class Servers:
    def __init__(self, settings: SamplerConfig, base_model: str, names: LayerNames = NO_ALIASES) -> None:
        self.settings, self._base_model = settings, base_model
        self._layer_names = checkpoint_names(names)
        self.urls = [url.rstrip("/").removesuffix("/v1") for url in settings.urls]
        self._local, self._lock = threading.local(), threading.Lock()
        self._failed_at = dict.fromkeys(self.urls, -float("inf"))
        self._served_names: dict[str, str] = {}
        self.context_length: int | None = None
        """The smallest --max-model-len seen so far, since a request may go to any server."""
        self._exported: dict[str, Path] = {}
        self._loaded: set[tuple[str, str]] = set()
        if settings.adapter_dir:
            settings.adapter_dir.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="selfplay-adapters-", dir=settings.adapter_dir)).resolve()

    def complete(self, adapter: Adapter, body: dict[str, Any], thread: int, only: str | None = None) -> dict[str, Any]:
        """Request one completion. A `thread` stays with its server for as long as that answers."""
        start = thread % len(self.urls)
        urls = [only] if only else self.urls[start:] + self.urls[:start]
        rounds = self.settings.retries + 1
        retrying = Retrying(
            stop=stop_after_attempt(rounds),
            wait=wait_exponential(max=LONGEST_WAIT),
            retry=retry_if_exception_type(_Unavailable),
            sleep=pause,
            reraise=True,
        )
        try:
            return retrying(self._first_answer, urls, adapter, body)
        except _Unavailable as problem:
            raise Outage(
                f"no vLLM server answered in {rounds} rounds (sampler.retries); the last said {problem}"
            ) from None

    def _first_answer(self, urls: list[str], adapter: Adapter, body: dict[str, Any]) -> dict[str, Any]:
        for url in sorted(urls, key=self._is_cooling_down):
            try:
                return self._complete(url, adapter, body)
            except _Unavailable as error:
                was_cooling_down, problem = self._is_cooling_down(url), f"{url}: {error}"
                self._failed_at[url] = time.monotonic()
                if not was_cooling_down:  # or minutes of retries would pass in silence
                    log.warning("warning: a vLLM server fails, and will be tried again. %s", hidden(problem))
        raise _Unavailable(problem)

    def _is_cooling_down(self, url: str) -> bool:
        return time.monotonic() - self._failed_at[url] < COOLDOWN_SECONDS

    def _complete(self, url: str, adapter: Adapter, body: dict[str, Any]) -> dict[str, Any]:
        for _ in range(2):
            name = self._model_name(url, adapter)
            response = self._send(url, "completions", body | {"model": name})
            if response.status_code == 400:
                self._check_length(url, response.text, len(body["prompt"]) + body["max_tokens"])
            if response.status_code != 404:
                try:
                    return self._checked(url, response).json()["choices"][0]
                except (ValueError, LookupError, TypeError):
                    raise _Unavailable("its answer was no completion") from None
            self._loaded.discard((url, adapter.version))  # it has restarted, or another rank has unloaded this
            self._served_names.pop(url, None)
        raise _Unavailable(f"it does not keep the model {name}")

    def _check_length(self, url: str, refusal: str, tokens: int) -> None:
        """Raise `TooLong` if the length caused a 400. The server may have restarted with a shorter context."""
        self._base_name(url)
        if stated := _STATED_LIMIT.search(refusal):
            self._note_limit(int(stated[1]))
        if self.context_length and tokens > self.context_length:
            raise TooLong(f"{url} takes {self.context_length:,} tokens (--max-model-len), and not {tokens:,}")

    def _note_limit(self, tokens: int | None) -> None:
        if tokens:
            self.context_length = min(tokens, self.context_length or tokens)

    def _model_name(self, url: str, adapter: Adapter) -> str:
        """Return the name to request. An adapter's is a digest of its weights, so no cached prefix is stale."""
        if not adapter.factors:
            return self._served_names.get(url) or self._served_names.setdefault(url, self._base_name(url))
        name = f"selfplay-{adapter.version}"
        if (url, adapter.version) not in self._loaded:
            with self._lock:
                self._load(url, name, adapter)
        return name

    def served_models(self) -> dict[str, str]:
        """Ask each server once for the name of its base model."""
        names = {}
        for url in self.urls:
            try:
                names[url] = self._base_name(url)
            except _Unavailable as problem:
                raise SelfplayError(f"{url} does not answer ({problem})") from None
        return names

    def _base_name(self, url: str) -> str:
        try:
            cards = self._checked(url, self._send(url, "models")).json()["data"]
            base = next(card for card in cards if not card.get("parent"))
            self._note_limit(base.get("max_model_len"))
            return base["id"]
        except (ValueError, LookupError, TypeError, StopIteration):
            raise SelfplayError(f"{url} lists no model, so it is no vLLM server") from None

    def _load(self, url: str, name: str, adapter: Adapter) -> None:
        if (url, adapter.version) in self._loaded:
            return
        if adapter.version not in self._exported:
            adapter.save(self._folder / name, self._base_model, names=self._layer_names)
            self._exported[adapter.version] = self._folder / name
        response = self._send(url, "load_lora_adapter", {"lora_name": name, "lora_path": str(self._folder / name)})
        if not response.ok and "has already been loaded" not in response.text:
            error = _Unavailable if response.status_code >= 500 else SelfplayError  # 5xx: its engine may have died
            rank = next((rank for rank in LORA_RANKS if rank >= adapter.rank), 512)
            raise error(
                f"{url} cannot load an adapter: {response.status_code} {response.text:.300}\n"
                f"It needs --enable-lora, --max-lora-rank {rank}, VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, "
                f"and to be able to read {self._folder} (sampler.adapter_dir)."
            )
        self._loaded.add((url, adapter.version))

    def unload_all_but(self, keep: Collection[str]) -> None:
        for url, version in sorted(self._loaded):
            if version not in keep and not self._is_cooling_down(url):
                try:
                    self._send(url, "unload_lora_adapter", {"lora_name": f"selfplay-{version}"}, CONNECT_SECONDS)
                    self._loaded.discard((url, version))
                except _Unavailable:  # it may yet read the folder again, so that stays until the next try
                    self._failed_at[url] = time.monotonic()
        for version in self._exported.keys() - {*keep, *(version for _, version in self._loaded)}:
            shutil.rmtree(self._exported.pop(version), ignore_errors=True)

    def close(self) -> None:
        self.unload_all_but(())
        shutil.rmtree(self._folder, ignore_errors=True)

    def _send(
        self, url: str, route: str, body: dict[str, Any] | None = None, timeout: float | None = None
    ) -> requests.Response:
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            if key := os.environ.get("VLLM_API_KEY"):
                self._local.session.headers["Authorization"] = f"Bearer {key.strip()}"
        self._local.session.trust_env = urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1")  # no proxy
        method, timeouts = "POST" if body else "GET", (CONNECT_SECONDS, timeout or self.settings.timeout_seconds)
        try:
            return self._local.session.request(method, f"{url}/v1/{route}", json=body, timeout=timeouts)
        except requests.RequestException as error:
            raise _Unavailable(type(error).__name__) from None

    @staticmethod
    def _checked(url: str, response: requests.Response) -> requests.Response:
        if response.status_code == 429 or response.status_code >= 500:
            raise _Unavailable(f"{response.status_code} {response.text:.200}")
        if not response.ok:
            raise SelfplayError(f"{url} refused a request: {response.status_code} {response.text:.300}")
        return response
