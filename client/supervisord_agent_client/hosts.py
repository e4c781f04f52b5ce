"""The two kinds of host: one that ssh logs in to, and a box of a fleet, named by a NATS URL."""


def is_nats(host: object) -> bool:
    return isinstance(host, str) and host.strip().lower().startswith(("nats://", "tls://"))


def shown(host: str) -> str:
    """The host with any password or token replaced by `***`, for messages and logs."""
    before, at, server = host.rpartition("@")
    scheme, slashes, login = before.partition("://")
    if at and not slashes and ":" in before:  # Its scheme was left out.
        return f"{before.partition(':')[0]}:***@{server}"
    if not (at and slashes):
        return host
    user, colon, _ = login.partition(":")
    if colon and "@" not in user:
        return f"{scheme}://{user}:***@{server}"
    is_token = scheme.lower().endswith(("nats", "tls")) and "password_file=" not in server
    return f"{scheme}://***@{server}" if colon or is_token else host
