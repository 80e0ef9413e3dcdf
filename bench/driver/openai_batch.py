"""Sends numbered chat completions with the openai SDK, and prints the seconds that they took.

Usage: openai_batch.py BASE_URL CALLS WORKERS
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai

client = openai.OpenAI(base_url=sys.argv[1], api_key="bench")
completions = client.chat.completions.with_raw_response


def complete(number: int) -> None:
    with suppress(openai.RateLimitError):
        completions.create(model="mock", messages=[], extra_headers={"X-Number": str(number)})


began = time.monotonic()
with ThreadPoolExecutor(int(sys.argv[3])) as pool:
    list(pool.map(complete, range(int(sys.argv[2]))))
print(time.monotonic() - began)
