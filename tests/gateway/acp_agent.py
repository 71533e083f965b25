"""An ACP agent that does what the last word of its prompt says, and logs what it is sent."""

import itertools
import json
import os
import subprocess
import sys

sessions = itertools.count(1)
prompts: dict[str, int] = {}


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(session: str, kind: str, text: str) -> None:
    chunk = {"sessionUpdate": kind, "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": session, "update": chunk})


def answer(session: str, text: str, stop: str = "end_turn") -> None:
    update(session, "agent_message_chunk", text)
    send(id=prompts.pop(session), result={"stopReason": stop})


def prompt(session: str, text: str) -> None:
    word = text.split()[-1]
    if word == "die":
        sys.exit("out of memory")
    elif word == "babble":
        print("Welcome!", flush=True)
    elif word == "fail":
        send(id=prompts.pop(session), error={"code": -32000, "message": "Log in first"})
    elif word == "hang":
        update(session, "agent_thought_chunk", "Hm.")
    elif word == "silent":
        answer(session, "")
    elif word in ("max_tokens", "refusal", "cancelled", "bored"):
        answer(session, "So", word)
    elif word == "read":
        send(id=session, method="fs/read_text_file", params={"sessionId": session, "path": "/x"})
    elif word in ("ask", "insist"):
        # Ids that mislead, since a client must go by the kind.
        kinds = {"reject": "allow_once", "allow": "reject_once"}
        options = [{"optionId": id, "name": id, "kind": kind} for id, kind in kinds.items()]
        asked = {"sessionId": session, "options": options[: 2 if word == "ask" else 1]}
        send(id=session, method="session/request_permission", params=asked)
    elif word == "spawn":
        answer(session, f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
    elif word == "env":
        answer(session, " ".join(os.environ))
    else:
        answer(session, f"{session} heard {text}")


for line in sys.stdin:
    with open("agent.log", "a") as log:
        log.write(line)
    message = json.loads(line)
    method, params = message.get("method"), message.get("params")
    if method == "initialize":
        can: object = {"sessionCapabilities": {"close": {}} if "closes" in sys.argv else {}}
        send(id=message["id"], result={"protocolVersion": 1, "agentCapabilities": can})
    elif method == "session/new":
        modes = {"currentModeId": "auto", "availableModes": [{"id": "auto"}, {"id": "default"}]}
        send(id=message["id"], result={"sessionId": f"s{next(sessions)}", "modes": modes})
    elif method == "session/prompt":
        prompts[params["sessionId"]] = message["id"]
        prompt(params["sessionId"], params["prompt"][-1]["text"])
    elif method == "session/cancel":
        if params["sessionId"] in prompts:
            answer(params["sessionId"], "", "cancelled")
    elif method:
        send(id=message["id"], result={})
    else:
        answer(message["id"], json.dumps(message.get("result") or message["error"]["code"]))
