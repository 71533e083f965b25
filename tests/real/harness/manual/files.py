"""The reader's own files, which the manual names and does not show."""

from harness.tools import CHECKOUT

AGENT = """#!/usr/bin/env python
import json, os, urllib.request
body = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
"""

TRAINER = """
saved_step, saved_cursor, steps = 0, None, [1, 2]

def start_agents(gw):
    for _ in range(2):
        with gw.session(group="task", group_size=1) as s:
            s.finish(1 if s.run(["python", "agent.py"]) == 0 else 0)

def learn(rollouts):
    assert rollouts[0].reward == 1 and rollouts[0].samples[0].loss_mask.any()

def load_weights_into_the_engine():
    pass

def save_checkpoint(cursor):
    assert cursor
"""

FILES = {
    "agent.py": AGENT,
    "bin/my-agent": AGENT,
    "my-agent": f"#!/bin/sh\nexec python {CHECKOUT}/tests/gateway/acp_agent.py",
    "grade.sh": "#!/bin/sh\necho 1",
    "trainer.py": TRAINER,
    "mine.py": "import http.server as h, sys\n"
    "h.test(h.SimpleHTTPRequestHandler, port=int(sys.argv[2]), bind='127.0.0.1')",
    "health": "",
    "gw.toml": "[upstream.engine]\nurl = 'http://10.0.0.5:8000'",
    "rollway.toml": "[sidecar.model]\nkind = 'mock'",
    # Claude Code makes three calls with it, which is enough to fork after two.
    "script.toml": """
        [[rule]]
        when = { offers = "Bash" }
        times = 2
        tool_calls = [{ name = "Bash", arguments = { command = "echo hello" } }]

        [[rule]]
        text = "Done."
    """,
    "upstream-key": "placeholder-of-a-key",
    "bucket.env": "",
    # `docker exec -i BOX COMMAND…`, in a sandbox with no network.
    "bin/docker": """#!/bin/sh
        [ "$1 $2" = "exec -i" ] && shift 3 && exec bwrap --dev-bind / / --unshare-net "$@"
    """,
    # A cluster whose one gateway is this machine's, and where each rollout earns 1.
    "bin/kubectl": """#!/bin/sh
        case $1 in
            exec) shift 4 && exec rollway "$@" ;;
            get) echo 1 ;;
        esac
    """,
}
