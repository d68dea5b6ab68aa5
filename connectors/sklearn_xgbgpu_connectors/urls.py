"""Paths and errors without the credentials that a URL or storage options may carry."""

import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import quote, unquote

_CREDENTIALS = re.compile(
    # A password may hold slashes, as AWS's keys do, but a port is none. Some file systems keep it
    # at the start of their paths, without the scheme.
    r"(?:(?<=://)|(?<=^/)|^)(?![A-Z]:[/\\])[^/:@\[]*:(?!\d+/|//|:)[^@]*@(?:[^/]*@)?"
    r"|(?<=://)[^/]*@"
    r"|[?#][^/]*=.*"
)
_WEB_QUERY = re.compile(r"(https?://[^?#]*)([?#].*)")
_SECRET_OPTION = re.compile("key|secret|token|pass|credential|auth|sas|connection", re.IGNORECASE)
# Shorter pieces, such as the r of sp=r, would be found all over a message.
_SHORTEST_SECRET = 6
HIDDEN = "***"
LOST_IN_PICKLE = " lost its credentials, because a pickle never holds them. Set it again."


def public(url: str) -> str:
    return _WEB_QUERY.sub(r"\1", _CREDENTIALS.sub("", url))


def shown(url: str) -> str:
    return repr(public(url))


class SecretUrl(str):
    """Usable and copyable, but its credentials are never shown or pickled."""

    def _masked(self) -> str:
        return re.sub(r"^(.*?://)?", rf"\1{HIDDEN}@", public(self))

    def __repr__(self) -> str:
        return repr(self._masked())

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self._masked(),)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def has_lost_secret(url: str | None) -> bool:
    return f"{HIDDEN}@" in (url or "")


def with_public_urls(text: str) -> str:
    """Strip the credentials from every URL in a text, such as a storage client's error."""
    return re.sub(r"""\w+://[^\s'"]+""", lambda url: public(url[0]), text)


def reason_of(error: BaseException) -> str:
    """Quote an error for a message that is raised within `redacting`."""
    return str(error).strip().rstrip(".") or type(error).__name__


@contextmanager
def redacting(
    urls: Iterable[str], storage_options: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Remove secrets from an error, and drop the errors behind it if any quotes one."""
    try:
        yield
    except Exception as error:
        secrets = _secrets(urls, storage_options or {})
        if all(text == _cleaned(text, secrets) for text in _texts(error)):
            raise
        clean = error
        if (message := _cleaned(str(error), secrets)) != str(error):
            clean = like(error, message)
        try:
            raise clean from None
        finally:
            clean.__context__ = None  # `from None` only keeps it from being printed


def like(error: Exception, message: str) -> Exception:
    """Make an error of the nearest built-in type, with another message."""
    mro: tuple[Any, ...] = type(error).__mro__
    kinds = (kind for kind in mro if kind.__module__ == "builtins")
    other: Exception = next(kind for kind in kinds if not issubclass(kind, UnicodeError))(message)
    if isinstance(error, OSError) and isinstance(other, OSError):
        other.errno = error.errno
    return other


def _texts(error: BaseException | None) -> Iterator[str]:
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        yield from (*traceback.format_exception_only(error), repr(error))
        error = error.__cause__ or error.__context__


def _secrets(urls: Iterable[str], storage_options: Mapping[str, Any]) -> list[str]:
    """List the secrets, longest first, with the pieces and encodings that clients quote."""
    found = set(_secret_options(storage_options))
    for url in urls:
        for part in [*_CREDENTIALS.findall(url), *(query for _, query in _WEB_QUERY.findall(url))]:
            if part[0] in "?#":
                found |= {part, *(pair.split("=", 1)[-1] for pair in part[1:].split("&"))}
            else:
                password = part[:-1].split(":", 1)[-1]
                found |= {part, password, *password.split("/")}
    spellings = {text for each in found for text in (each, unquote(each), quote(each, ""))}
    return sorted((s for s in spellings if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)


def _secret_options(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secret_options(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(str(name)):
            yield value


def _cleaned(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "" if secret[0] in "?#" or secret[-1] == "@" else HIDDEN)
    return with_public_urls(text)
