"""Streams chat completions with OpenAI's SDK, through its public options only.

Each line of the input is a call, as JSON. Each line of the output is what the SDK's user sees next:
that the response has begun, a piece of the answer, its end, or an error.
"""

import json
import sys
from typing import Any

import openai

# Seconds. No call is meant to time out.
TIMEOUT = 60


def say(**what: object) -> None:
    print(json.dumps(what), flush=True)


def chat(client: openai.OpenAI, call: dict[str, Any]) -> None:
    try:
        stream = client.with_options(**call["options"]).chat.completions.create(
            model="made-up",
            messages=[{"role": "user", "content": call["prompt"]}],
            stream=True,
            extra_headers={"Idempotency-Key": call["key"]} if call["key"] else {},
        )
        say(replayed="idempotent-replayed" in stream.response.headers)
        for chunk in stream:
            say(text=chunk.choices[0].delta.content)
        say(end=True)
    except openai.APIError as error:
        say(
            error=type(error).__name__,
            code=error.code,
            type=error.type,
            message=error.message,
            retries=int(error.request.headers["x-stainless-retry-count"]),
        )


def main() -> None:
    # Each call names its own port.
    client = openai.OpenAI(
        base_url="http://127.0.0.1:0", api_key="hush-hush-made-up", timeout=TIMEOUT
    )
    for line in sys.stdin:
        chat(client, json.loads(line))


if __name__ == "__main__":
    main()
