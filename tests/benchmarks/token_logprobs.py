"""The perplexity of API responses. As a script, this is the peer: an orjson loop over a file."""

import math
import random
import sys
from shlex import quote

import orjson
lazy from inputs import MB
lazy from jobs import CE, PYTHON, BenchmarkJob

TOKENS_PER_RESPONSE = 200
DISTINCT_RESPONSE_COUNT = 50


def ensure_responses(directory, alternative_count):
    """Write 200 MB of chat completions with `alternative_count` top_logprobs for each token."""
    path = directory / f"responses{alternative_count}.jsonl"
    rng = random.Random(0)

    def build_entry():
        token = " " + "".join(rng.choices("abcdefghij", k=rng.randint(1, 8)))
        return {"token": token, "logprob": -rng.expovariate(), "bytes": list(token.encode())}

    def build_choices():
        content = [
            build_entry() | {"top_logprobs": [build_entry() for _ in range(alternative_count)]}
            for _ in range(TOKENS_PER_RESPONSE)
        ]
        message = {"role": "assistant", "content": "".join(entry["token"] for entry in content)}
        return [{"index": 0, "message": message, "logprobs": {"content": content}}]

    if not path.exists():
        choices = [build_choices() for _ in range(DISTINCT_RESPONSE_COUNT)]
        with path.open("wb") as file:
            while (offset := file.tell()) < 200 * MB:
                response = {"id": f"chatcmpl-{offset}", "choices": rng.choice(choices)}
                file.write(orjson.dumps(response, option=orjson.OPT_APPEND_NEWLINE))
    return path


def iter_token_jobs(directory):
    for alternative_count in (0, 5):
        path = ensure_responses(directory, alternative_count)
        yield BenchmarkJob(
            f"eval, chat completions, {alternative_count} top_logprobs",
            f"{CE} eval {path} --metric perplexity",
            {"orjson loop": f"{PYTHON} {quote(__file__)} {path}"},
        )


def compute_perplexity(path):
    loss_sum = token_count = 0
    with open(path, "rb") as file:
        for line in file:
            for choice in orjson.loads(line)["choices"]:
                content = choice["logprobs"]["content"]
                loss_sum -= sum(entry["logprob"] for entry in content)
                token_count += len(content)
    return math.exp(loss_sum / token_count)


if __name__ == "__main__":
    print(compute_perplexity(sys.argv[1]))
