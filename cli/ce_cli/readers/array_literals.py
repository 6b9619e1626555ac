"""A parser for arrays as Python, NumPy, PyTorch and similar libraries print them.

The text is tokenized, and never evaluated.
"""

import re
from typing import Any

from ce_cli import limits
from ce_cli.errors import quote_text
from ce_cli.readers.numbers import NUMBER_PATTERN

# The patterns are compiled on first use, because most runs need none of them.
# One `numbers` token holds many numbers, which keeps the Python loop short on long rows.
_TOKEN_PATTERN = rf"""(?xi)[\s,]*+(?:
      (?P<ellipsis>\.\.\.|…)
    | (?P<numbers>(?:(?:{NUMBER_PATTERN})(?![\w.(=+-])\s*+,?\s*+){{1,4096}}+)
    | (?P<open>[\[(]|[a-z_][\w.]*+\()
    | (?P<close>[\])])
    | (?P<ignored><tf\.Tensor:[^>]*?numpy=|>|(?:\#|//|```)[^\n]*
        | \w++=(?:<[^<>]*+>|'[^']*+'|"[^"]*+"|\([\d,\s]*+\)|[\w.]++))
    | (?P<string>'[^'\n]*+'|"[^"\n]*+")
    | (?P<constant>(?:true|false|null|none)\b)
    | (?P<end>\Z)
    | (?P<invalid>[^\s,\[\]()]++)
    )"""
_STRING_PATTERN = r"'[^'\n]*'|\"[^\"\n]*\""
_MISSING_ELEMENT_PATTERN = r"[\[(,]\s*,"
# Calls that return their argument's values unchanged, unlike exp(2) or torch.Size([2, 3]).
_CONSTRUCTOR_PATTERN = (
    r"(?i)(?:(?:np|numpy|torch|jnp|tf|mx)\.)?"
    r"(?:tensor|(?:device|as)?array|matrix|(?:b?float|u?int)\d*|double|str_|bool_?|c|list)\("
)
_CONSTANTS = frozendict({"true": True, "false": False, "null": None, "none": None})


class ArraySyntaxError(ValueError):
    """The text is not an array literal.

    Attributes:
        line_index: The 0-based line of the error within the text.
    """

    def __init__(self, reason: str, text: str, offset: int) -> None:
        super().__init__(reason)
        self.line_index = text.count("\n", 0, offset)


def parse_array_literals(text: str) -> list[Any]:
    """Return the top-level values in `text`, with each array as nested lists."""
    text = text.replace("−", "-")
    _reject_missing_elements(text)
    # The opening token and the elements of each unclosed bracket, above the top-level values.
    stack: list[tuple[str, list[Any]]] = [("", [])]
    for token_match in re.finditer(_TOKEN_PATTERN, text):
        token_type = token_match.lastgroup or ""
        token, offset = token_match[token_type], token_match.start(token_type)
        opening_token, elements = stack[-1]
        match token_type:
            case "numbers":
                elements += map(float, token.replace(",", " ").split())
            case "string":
                elements.append(token[1:-1])
            case "constant":
                elements.append(_CONSTANTS[token.lower()])
            case "open":
                _validate_opening_token(token, len(stack), text, offset)
                stack.append((token, []))
            case "close":
                if opening_token[-1:] + token not in ("[]", "()"):
                    raise ArraySyntaxError(f"unmatched {token!r}", text, offset)
                stack.pop()
                _, parent_elements = stack[-1]
                is_unary_call = len(opening_token) > 1 and len(elements) == 1
                parent_elements.append(elements[0] if is_unary_call else elements)
            case "ellipsis":
                reason = (
                    "the array was printed with elements omitted (...); "
                    "print it with .tolist() or save it with np.save"
                )
                raise ArraySyntaxError(reason, text, offset)
            case "invalid":
                raise ArraySyntaxError(f"{quote_text(token)} is not a number", text, offset)
    opening_token, elements = stack[-1]
    if opening_token:
        raise ArraySyntaxError(f"{opening_token[-1]!r} is never closed", text, len(text.rstrip()))
    return elements


def _reject_missing_elements(text: str) -> None:
    """Raise for a comma with no preceding element, which the tokenizer would skip."""
    masked_text = re.sub(_STRING_PATTERN, "x", text)
    if match := re.search(_MISSING_ELEMENT_PATTERN, masked_text):
        raise ArraySyntaxError("a number is missing before a comma", masked_text, match.end())


def _validate_opening_token(token: str, depth: int, text: str, offset: int) -> None:
    """Raise if `token` calls anything but an array constructor, or if `depth` is too large."""
    if len(token) > 1 and not re.fullmatch(_CONSTRUCTOR_PATTERN, token):
        reason = f"{quote_text(token + ')')} is not an array; nothing is evaluated"
        raise ArraySyntaxError(reason, text, offset)
    if depth > limits.MAX_NESTING_DEPTH:
        reason = f"brackets nest deeper than the limit of {limits.MAX_NESTING_DEPTH}"
        raise ArraySyntaxError(reason, text, offset)
