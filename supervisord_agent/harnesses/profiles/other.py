"""Any harness that is set up by hand, with no hook."""

from . import Profile


class Other(Profile):
    name = "other"
