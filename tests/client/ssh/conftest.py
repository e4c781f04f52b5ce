from tests.client.ssh.sshd import far

__all__ = ["far"]
