"""Fetching a large file over a connection that drops: tenacity retries, and HTTP ranges resume the download."""

import math
import re
from http import HTTPStatus
from pathlib import Path

import requests
import tenacity
import urllib3

from mpc_bench.progress import Progress

_NETWORK_ERRORS = requests.RequestException, urllib3.exceptions.HTTPError
_TRANSIENT_STATUSES = HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS
_TRIES = 6  # requests in a row that bring no new bytes
_FIRST_WAIT_SECONDS = 0.5
_MEBIBYTE = 2**20


class TransferError(Exception):
    """The network or the server has failed permanently. The message is the cause."""


def transfer(url: str, part: Path, size: int) -> None:
    """Add to `part` what it lacks of a file of about `size` bytes. A failure leaves it only if it can be resumed."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(_TRIES),
        wait=tenacity.wait_exponential(_FIRST_WAIT_SECONDS),
        reraise=True,
    )
    part.touch()
    with Progress("Downloading MiB", math.ceil(size / _MEBIBYTE), part.stat().st_size // _MEBIBYTE) as progress:
        download = _Download(url, part, size, progress)
        try:
            while not download.finished:
                retrying(download.resume)
        except _NETWORK_ERRORS as error:
            raise TransferError(_cause(error)) from error
        finally:
            if not download.finished and not (download.resumable and download.held):
                part.unlink()


class _Download:
    def __init__(self, url: str, part: Path, size: int, progress: Progress) -> None:
        self._url, self._part, self._size, self._progress = url, part, size, progress
        self.held = part.stat().st_size
        self.finished = False
        self.resumable = True

    def resume(self) -> None:
        """One request. It fails only if it brings nothing new, so a slow but sure server never uses up the tries."""
        before = self.held
        headers = {"Accept-Encoding": "identity"}
        if before:
            headers["Range"] = f"bytes={before}-"
        try:
            with requests.get(self._url, headers=headers, stream=True, timeout=30) as response:
                if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    self.finished = True
                    return
                response.raise_for_status()
                self._receive(response)
        except _NETWORK_ERRORS:
            if self.held == before:
                raise
        else:
            if response.status_code == HTTPStatus.PARTIAL_CONTENT:  # which may be any part of what was asked for
                self.finished = self.held >= self._range_of(response)[1]
                if not self.finished and self.held == before:
                    raise urllib3.exceptions.ProtocolError("the server keeps sending none of the missing bytes")
            else:  # without a stated length, a dropped connection looks like the end of the file
                self.finished = "Content-Length" in response.headers or self.held >= self._size or self.held == before

    def _range_of(self, response: requests.Response) -> tuple[int, int]:
        """Where a partial reply starts, and the size of the whole file. Unstated values are assumed."""
        stated = re.match(r"bytes[ =](\d+)-\d+(?:/(\d+))?", response.headers.get("Content-Range", ""), re.IGNORECASE)
        return (int(stated[1]), int(stated[2] or self._size)) if stated else (self.held, self._size)

    def _receive(self, response: requests.Response) -> None:
        start = 0
        if response.status_code == HTTPStatus.PARTIAL_CONTENT:
            start = self._range_of(response)[0]
        elif self.held:  # the server knows no ranges
            self.resumable = False
        if start > self.held:  # that would leave a hole
            return
        with self._part.open("r+b") as file:
            file.seek(start)
            while chunk := response.raw.read1(_MEBIBYTE):  # `iter_content` loses its last chunk to a drop
                file.write(chunk)
                held = max(self.held, file.tell())
                self._progress.advance(held // _MEBIBYTE - self.held // _MEBIBYTE)
                self.held = held


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_STATUSES
    return isinstance(error, _NETWORK_ERRORS) and not isinstance(error, ValueError)  # that would be a bad address


def _cause(error: BaseException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    while earlier := error.__cause__ or error.__context__:  # the libraries wrap it three deep
        error = earlier
    if isinstance(error, urllib3.exceptions.IncompleteRead):
        return "the server keeps dropping the connection"
    return getattr(error, "strerror", None) or str(error)
