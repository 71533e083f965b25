"""Where tests/real/run put the outside tools, and the environment that they run in."""

import os
from pathlib import Path

if not {"ROLLWAY_TOOLS", "ROLLWAY_BIN"} <= os.environ.keys():
    raise RuntimeError("start these tests with tests/real/run, which installs what they need")

CHECKOUT = Path(__file__).resolve().parents[3]
ROLLWAY = Path(os.environ["ROLLWAY_BIN"])
TOOLS = Path(os.environ["ROLLWAY_TOOLS"])
# The tokenizer, the template and the weights, as Transformers reads them.
SMOLLM2 = TOOLS / "models/SmolLM2-135M-Instruct"
SMOLLM2_GGUF = SMOLLM2 / "model.gguf"

_PROGRAMS = [TOOLS / "python/bin", TOOLS / "npm/node_modules/.bin", TOOLS / "conda/bin"]
_PROGRAMS += [TOOLS / "debian/usr/bin"]


def clean_env(home: Path) -> dict[str, str]:
    """The installed tools on PATH, and nothing of the user's: no key, no proxy."""
    return {
        "PATH": os.pathsep.join(map(str, [*_PROGRAMS, "/usr/bin", "/bin"])),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        # Without these the agents wait on a network that is not there, or on a first-run dialogue.
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_CONFIGURED": "1",
        "MSWEA_COST_TRACKING": "ignore_errors",
    }
