"""What counts as a secret. Whatever Feedline stores, logs or shows of a user's settings passes through here."""

import re
from collections.abc import Mapping
from typing import Any

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|storage_?options|connection_?string|authorization|cookie"
    r"|(^|_)(pwd|pass|auth|sig|signature|sas|jwt)$"
    r"|(^|api|access|account|auth|private|encryption|license|signing|subscription|master|app"
    r"|aws|ssh|customer|client|hf|openai|wandb)_?key(_?id)?$"
    r"|(^|_)token$|(api|access|auth|hf|private|session|security|refresh|bearer)token$"
)
# A text model's settings have tokens and keys of another kind.
_PLAIN_NAME = re.compile(
    r"(^|_)(pad|padding|unk|unknown|oov|bos|eos|sos|cls|sep|mask|start|end|stop|special|class|per|max|num)_token$"
    r"|(forward|backward|first|second|single|one|two|multi|low|high|band)_pass$"
)
# People do not escape a password, so it may hold `@` or `/`. Digits and a slash after the colon are a port.
_USER_AND_PASSWORD = re.compile(r"(?<=://)(?:[^\s/:@\[]*:(?!\d*/|\\)(?:(?!://)\S)*@|[^\s/]+@)")
_WEB_QUERY = re.compile(r"(https?://[^\s?'\"]+)\?[^\s'\"]+")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)=('[^']*'|"[^"]*"|\{[^}]*\}|[^\s&;?'"]+)""")
_AUTHORIZATION = re.compile(r"(\bBearer |(?i:authorization): ?\w+ )[\w.~+/=-]{8,}")


class Credentials(dict[str, Any]):
    """`storage_options` to hand to users' code, which may well print or log all that it is given."""

    def __repr__(self) -> str:
        return f"<{len(self)} storage options>"


def is_secret_name(name: object) -> bool:
    """Whether a setting of this name, in any style (`aws_session_token`, `X-Api-Key`, `apiKey`), holds a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", str(name)).lower()
    return bool(_SECRET_NAME.search(words)) and not _PLAIN_NAME.search(words)


def redact(text: str) -> str:
    """`text` without the users, passwords and signed queries of its URLs, and the secrets of connection strings.

    >>> redact("postgresql://ann:p@ss@db/shop?sslmode=require&sslpassword=x")
    'postgresql://db/shop?sslmode=require&sslpassword=***'
    """
    text = _WEB_QUERY.sub(r"\1", _USER_AND_PASSWORD.sub("", text))
    return _ASSIGNMENT.sub(_masked, _AUTHORIZATION.sub(r"\1***", text))


def without_secrets(value: Any) -> Any:
    """A copy of nested dicts, lists and tuples, less the entries named like secrets, and with all text redacted."""
    if isinstance(value, Mapping):
        kept = ((name, each) for name, each in value.items() if not is_secret_name(name))
        return {without_secrets(name): without_secrets(each) for name, each in kept}
    if type(value) in (list, tuple):
        kept_items = (each for each, before in zip(value, [None, *value], strict=False) if not _is_secret(each, before))
        return type(value)(map(without_secrets, kept_items))
    return redact(value) if isinstance(value, str) else value


def _is_secret(item: Any, before: Any) -> bool:
    """Whether a list's item is the value of a flag such as `--password`, or a secret's name with its value."""
    if isinstance(item, Mapping):
        return "value" in item and is_secret_name(item.get("name", ""))
    if type(item) in (list, tuple):
        return len(item) == 2 and all(isinstance(each, str) for each in item) and is_secret_name(item[0])
    return isinstance(before, str) and bool(re.fullmatch(r"--[\w-]+", before)) and is_secret_name(before)


def _masked(assignment: re.Match[str]) -> str:
    name, value = assignment.groups()
    # In a path such as `sales/key=7/part-0.parquet`, the name is a column's.
    if assignment.string.endswith("/", 0, assignment.start()):
        return assignment[0]
    return f"{name}=***" if is_secret_name(name) else f"{name}={_ASSIGNMENT.sub(_masked, value)}"
