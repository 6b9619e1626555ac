"""Token log-probabilities in the response format of each server.

A sequence is a list of (token, log-probability) pairs.
"""

import json

import numpy as np


def make_sequences(lengths, seed=0):
    """Return sequences of `lengths`, whose tokens do not depend on `seed`."""
    random = np.random.default_rng(seed)
    return [
        [
            (f" w{index}x{position}", -random.exponential(1 + index % 3))
            for position in range(length)
        ]
        for index, length in enumerate(lengths)
    ]


def format_json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def build_entries(sequence, alternative_count=2):
    def build_entry(token, logprob):
        return {"token": token, "logprob": logprob, "bytes": list(token.encode())}

    alternatives = [build_entry(f" alt{rank}", -0.5 - rank) for rank in range(alternative_count)]
    return [build_entry(*pair) | {"top_logprobs": alternatives} for pair in sequence]


def build_chat_completion(*sequences, alternative_count=2):
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": "".join(token for token, _ in sequence)},
            "logprobs": {"content": build_entries(sequence, alternative_count), "refusal": None},
            "finish_reason": "stop",
        }
        for index, sequence in enumerate(sequences)
    ]
    # As from a server, the id differs between two responses to one request.
    response_id = f"chatcmpl-{abs(hash(tuple(value or 0 for _, value in sequences[0])))}"
    return {"id": response_id, "choices": choices, "usage": {"prompt_tokens": 9}}


def build_completion(*sequences):
    choices = [
        {
            "text": "text",
            "logprobs": {
                "tokens": [token for token, _ in sequence],
                "token_logprobs": [logprob for _, logprob in sequence],
                "top_logprobs": [{token: logprob} for token, logprob in sequence],
                "text_offset": list(range(len(sequence))),
            },
            "finish_reason": "length",
            "prompt_logprobs": None,
        }
        for sequence in sequences
    ]
    return {"object": "text_completion", "choices": choices}


def build_batch_output(sequence, custom_id=None):
    response = {"status_code": 200, "request_id": "req", "body": build_chat_completion(sequence)}
    custom_id = custom_id or f"request{sequence[0][0]}"
    return {"id": "batch_req", "custom_id": custom_id, "response": response, "error": None}


def build_responses_api_output(sequence):
    content = {"type": "output_text", "text": "text", "logprobs": build_entries(sequence)}
    return {"object": "response", "output": [{"type": "message", "content": [content]}]}


def build_llama_cpp_completion(sequence):
    entries = [{"id": 7} | entry for entry in build_entries(sequence)]
    return {"content": "text", "tokens": [], "stop": True, "completion_probabilities": entries}


def build_ollama_response(sequence):
    return {"model": "m", "response": "text", "done": True, "logprobs": build_entries(sequence)}


def build_tgi_response(sequence, prefill=()):
    tokens = [
        {"id": 7, "text": token, "logprob": logprob, "special": index == len(sequence) - 1}
        for index, (token, logprob) in enumerate(sequence)
    ]
    details = {
        "finish_reason": "eos_token",
        "prefill": [{"id": 7, "text": token, "logprob": logprob} for token, logprob in prefill],
        "tokens": tokens,
        "top_tokens": [[token, token | {"logprob": -9.0}] for token in tokens],
    }
    return {"generated_text": "text", "details": details}


def build_plain_record(sequence):
    return {"tokens": [token for token, _ in sequence], "logprobs": [v for _, v in sequence]}


RESPONSE_BUILDERS = (
    build_chat_completion,
    build_completion,
    build_batch_output,
    build_responses_api_output,
    build_llama_cpp_completion,
    build_ollama_response,
    build_tgi_response,
    build_plain_record,
)
