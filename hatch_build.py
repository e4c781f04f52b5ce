"""Leaves google-re2 out of the dependencies on musl, where installing it needs a compiler.

An environment marker cannot tell musl from glibc, so the build decides. A wheel that is built on
musl is tagged for musl, and pip never picks it for a system that could have had RE2.
"""

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags

MUSL = next((tag for tag in platform_tags() if tag.startswith("musllinux")), None)


class Dependencies(MetadataHookInterface):
    def update(self, metadata):
        metadata["dependencies"] = self.config["always"] + ([] if MUSL else self.config["not-musl"])


class Tag(BuildHookInterface):
    def initialize(self, version, build_data):
        if MUSL:
            build_data["tag"] = f"py3-none-{MUSL}"
