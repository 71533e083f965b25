"""An agent that knows nothing of rollway or of training: two turns with the OpenAI SDK."""

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam


def run(client: OpenAI, topic: str) -> list[str]:
    messages: list[ChatCompletionMessageParam] = [{"role": "system", "content": "Be brief."}]
    answers = []
    for question in [f"Name one {topic}.", "Name another."]:
        messages.append({"role": "user", "content": question})
        reply = client.chat.completions.create(model="policy", messages=messages, max_tokens=8)
        answers.append(reply.choices[0].message.content or "")
        messages.append({"role": "assistant", "content": answers[-1]})
    return answers
