"""Totals over many rows, files and threads."""

import os

import pytest
from numpy.testing import assert_allclose

import oracle
from samples import SAMPLE_CSV, SAMPLE_LOSS, format_csv, make_predictions, write_file
from text_tables import split_cells


def test_infinite_loss_names_its_first_row(ce):
    csv_text = "a,b,y\n1,2,0\n1,-inf,1\n-inf,1,0\n"
    assert "line 3" in ce("loss", csv_text)
    assert ce.get_json("loss", csv_text)["loss"] == "inf"


def test_several_files_give_a_row_each_and_a_weighted_total(ce):
    logits, labels = make_predictions(9)
    file_losses = []
    for path, rows in {"a.csv": slice(2), "b.csv": slice(2, 9)}.items():
        write_file(path, format_csv(logits[rows], labels[rows]))
        file_losses.append(oracle.compute_mean_loss(logits[rows], labels[rows]))
    total_loss = oracle.compute_mean_loss(logits, labels)

    assert_allclose(ce.get_values("loss a.csv b.csv"), file_losses)
    records = ce.get_json("eval a.csv b.csv")
    assert_allclose([record["total_loss"] for record in records], [total_loss] * 2)
    table, footer = ce("loss a.csv b.csv").split("\n\n")
    assert split_cells(table)[-1][::5] == ["total", f"{total_loss:.6g}"]
    assert footer.startswith("each file: 5 classes, logits in 'c0' to 'c4', labels in 'label'")
    assert "total_loss" in ce("loss a.csv b.csv -f csv")
    assert ce("softmax a.csv b.csv").splitlines()[3].startswith("b.csv,r0,")


@pytest.mark.parametrize("output_format", ["table", "csv", "json", "value"])
def test_invalid_file_suppresses_the_total(ce, output_format):
    write_file("valid.csv", SAMPLE_CSV)
    write_file("empty.csv", "a,b,y")
    result = ce.run_command(f"loss valid.csv empty.csv missing.csv -f {output_format}")
    assert result.exit_code == 2
    assert "empty.csv" in result.stderr
    assert "missing.csv" in result.stderr
    assert "total" not in result.stdout
    has_valid_loss = f"{SAMPLE_LOSS:.3f}"[:4] in result.stdout
    assert has_valid_loss == (output_format != "value")


@pytest.mark.parametrize(
    "command", ["loss -f json", "grad", "eval -f json", "dssm --columns c0,c1"]
)
def test_output_is_independent_of_thread_count(ce, set_buffer_sizes, monkeypatch, command):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 5)  # --threads is capped at this count.
    set_buffer_sizes(chunk_bytes=500)
    csv_text = format_csv(*make_predictions(200))
    assert ce(f"{command} --threads 1", csv_text) == ce(f"{command} --threads 5", csv_text)
