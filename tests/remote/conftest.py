from tests.remote.sshd import far

__all__ = ["far"]
