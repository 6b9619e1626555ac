"""The suggested commands in error messages."""

import pytest

from ce_cli.errors import AmbiguousInputError, print_error


@pytest.mark.parametrize(
    ("command_line", "suggestion", "expected"),
    [
        ("ce loss p", {"from_": "probs", "binary": True}, "ce loss p --from probs --binary"),
        ("ce loss p", {"header": False, "mask": False}, "ce loss p --no-header --no-mask"),
        ("ce loss p", {"ignore_index": 1}, "ce loss p --ignore-index 1"),
        ("ce loss p", {"names": ("a b", "c")}, "ce loss p --names 'a b,c'"),
        ("ce loss -- p", {"shift": True}, "ce loss --shift -- p"),
        ("ce compare a b", {"files": {"b": "b:logits"}}, "ce compare a b:logits"),
        (
            "ce dssm --queries e --docs=e --columns x",
            {"replaced": {"queries": "e:q", "docs": "e:d", "columns": None}},
            "ce dssm --queries e:q --docs e:d",
        ),
    ],
)
def test_suggestion_is_applied_to_the_command_line(capsys, command_line, suggestion, expected):
    print_error(AmbiguousInputError("reason", [suggestion]), command_line.split())
    assert capsys.readouterr().err == f"Error: reason. Run:\n  {expected}\n"
