from samples import write_file


def test_header_length_above_the_limit_is_rejected(ce):
    write_file("logits.safetensors", b"\xff" * 8 + b"{}")
    assert "limit" in ce.get_error("softmax logits.safetensors")
