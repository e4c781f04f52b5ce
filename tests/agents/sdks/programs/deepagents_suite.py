"""langchain-tests' sandbox suite, on the backend that $BACKEND names."""

import os

import langchain_tests.integration_tests
import pytest
from deepagents_backends import BACKENDS


class TestBackend(langchain_tests.integration_tests.SandboxIntegrationTests):
    @property
    def sandbox_root_dir(self):
        return os.path.abspath(f"{os.environ['BACKEND']}-files")

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        return BACKENDS[os.environ["BACKEND"]]("suite")
