import os
import signal
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.model_server import ModelServer
from tests.support.project import Project

# The libraries under test upload traces, check versions and fetch price lists unless told not to.
QUIET = {
    "DO_NOT_TRACK": "1",
    "DISABLE_TELEMETRY": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
}
for name in [
    name for name in os.environ if name.startswith(("BACKTRAIL_", "OTEL_")) or name.endswith("_API_KEY")
]:
    del os.environ[name]
os.environ |= QUIET | {"BACKTRAIL_LANGUAGE": "en", "BACKTRAIL_RAISE_INTERNAL_ERRORS": "1"}

# A shell starts a background job with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")
# Hypothesis also draws from the literals of the modules loaded so far, which differ from worker to worker.
mock.patch.object(providers, "_get_local_constants", return_value=providers._local_constants).start()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def server(project):
    """A model server that the project's programs reach through the usual variables."""
    server = ModelServer()
    project.env |= {
        "OPENAI_BASE_URL": f"{server.url}/v1",
        "OPENAI_API_KEY": "test-key",
        "SERVER_URL": server.url,
    }
    yield server
    server.stop()
