"""Keys for a rerun: SDKs refuse to start without one, even where nothing will be sent."""

import os
import re
from pathlib import Path

from backtrail.model.run import Run
from backtrail.replay.tape import redaction_of

_USUAL = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY"}
_PROVIDERS = (
    "OPENAI|ANTHROPIC|GEMINI|GOOGLE|AZURE|DEEPSEEK|DASHSCOPE|QWEN|MOONSHOT|ZHIPUAI|OPENROUTER"
    "|MISTRAL|GROQ|XAI"
)
_MODEL_KEY = re.compile(rf"({_PROVIDERS})_(\w+_)?(API_KEY|AUTH_TOKEN)")
# A recording names the variables, and must not thereby set one that steers Python or the system.
_SETTABLE = re.compile(
    r"(?i)(?!BACKTRAIL_|PYTHON|LD_|DYLD_)\w*(key|token|secret|pass|pwd|_pat|credential|_auth)\w*(?<!askpass)"
)


def dummy_keys(run: Run, *, for_models: bool) -> dict[str, str]:
    """A value for each secret variable that the run had and this environment lacks.

    No others are set: a program may choose its model by which keys it finds.
    """
    names = [name for name in _recorded_variables(run) if for_models or not _MODEL_KEY.fullmatch(name)]
    if for_models and not any(map(_MODEL_KEY.fullmatch, names)):
        # The key came from a file, or was too plain a word to count as a secret.
        families = {str(step.attrs.get("protocol")).partition(".")[0] for step in run.llm_steps}
        names += [name for family, name in _USUAL.items() if family in families]
    if for_models and _lacks_aws_credentials(run):
        names += ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    return {name: f"backtrail-dummy-{name}-0000" for name in names if not os.environ.get(name)}


def missing_model_keys(run: Run, folder: str) -> list[str]:
    """The providers' keys that the run had, if a program in `folder` would find none of them."""
    names = [name for name in _recorded_variables(run) if _MODEL_KEY.fullmatch(name)]
    return [] if any(map(os.environ.get, names)) or dotenv_names(folder) & set(names) else names


def dotenv_names(folder: str) -> set[str]:
    """The variables that `load_dotenv()` would set there, unless they are set already."""
    files = (parent / ".env" for parent in (Path(folder), *Path(folder).parents))
    file = next(filter(os.path.isfile, files), None)
    text = file.read_text("utf-8-sig", errors="replace") if file and os.access(file, os.R_OK) else ""
    return set(re.findall(r"(?m)^[ \t]*(?:export +)?(\w+) *=", text))


def _lacks_aws_credentials(run: Run) -> bool:
    """Bedrock's clients sign each request. Dummies must not hide the files that a live tool would read."""
    signs = any(str(step.attrs.get("path")).startswith("/model/") for step in run.llm_steps)
    files = (os.environ.get("AWS_SHARED_CREDENTIALS_FILE"), os.environ.get("AWS_CONFIG_FILE"))
    return signs and not (any(files) or os.path.isdir(os.path.expanduser("~/.aws")))


def _recorded_variables(run: Run) -> list[str]:
    return [
        name
        for name in map(str, redaction_of(run).get("secret_variables") or ())
        if _SETTABLE.fullmatch(name)
    ]
