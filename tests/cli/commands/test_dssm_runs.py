"""ce dssm on a run: a row for each candidate, with a relevance column or a file of judgments."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import oracle
from ce_cli import limits
from oracle import compute_contrastive_loss
from samples import write_file


class RunRecord(NamedTuple):
    query: int
    doc: str
    score: float
    grade: int


# Query 7 has two positives, query 8 has none, and query 9 has no negative.
# Documents 007 and 7 are distinct.
RUN = [
    RunRecord(3, "d1", 0.25, 0),
    RunRecord(3, "007", 0.5, 1),
    RunRecord(3, "7", 0.75, 0),
    RunRecord(7, "d1", 0.875, 2),
    RunRecord(7, "a-long-document-id-1", 0.125, 0),
    RunRecord(7, "a-long-document-id-2", -0.5, 1),
    RunRecord(7, "d4", 0.625, 0),
    RunRecord(7, "d5", -0.75, 0),
    RunRecord(8, "d1", 0.375, 0),
    RunRecord(9, "d2", 0.5, 1),
]
SHUFFLED_RUN = [RUN[index] for index in (6, 1, 9, 3, 0, 8, 5, 2, 7, 4)]
SCORE_ROWS = [[0.5, 0.25, 0.75], [0.875, 0.125, 0.625, -0.75], [-0.5, 0.125, 0.625, -0.75]]
EXPECTED_LOSS = compute_contrastive_loss(SCORE_ROWS, 5)


def format_run(template, header=None, records=RUN):
    """Format a line of `template` for each of `records`, after an optional `header`."""
    lines = [header] if header else []
    for number, (query, doc, score, grade) in enumerate(records, 1):
        line = template.format(
            query=query,
            doc=doc,
            score=score,
            grade=grade,
            number=number,
            boolean=grade > 0,
            grade_or_empty=grade or "",
            yes_no="yes" if grade > 0 else "no",
        )
        lines.append(line)
    return "\n".join(lines) + "\n"


CSV_TEMPLATE = "{query},{doc},{score},{grade}"
CSV_HEADER = "query_id,doc_id,score,relevance"
QRELS_TEMPLATE = "{query} 0 {doc} {grade}"
RUN_CSV = format_run(CSV_TEMPLATE, CSV_HEADER)
TREC_RUN = format_run("{query} Q0 {doc} {number} {score} dense")
QRELS = format_run(QRELS_TEMPLATE, records=[record for record in RUN if record.doc != "d4"])
LAYOUTS = {
    "CSV": RUN_CSV,
    "shuffled": format_run("{grade},{score},{doc},{query}", "label,ce_score,pid,qid", SHUFFLED_RUN),
    "PyTerrier": format_run(
        "{number},{query},{doc},{number},{score},{grade},why", ",qid,docno,rank,score,label,query"
    ),
    "text ids": format_run(
        '"what, {query}","on ""{doc}""",{score},{boolean}', "question,passage,logit,is_relevant"
    ),
    "no documents": format_run("{query}\t{score}\t{yes_no}", "Query ID\tprediction\tclicked"),
    "empty grades": format_run(
        "{query}.0, {doc}, {score}, {grade_or_empty}", "topic, docid, sim, rel"
    ),
    "scores named relevance": format_run("{query},{score},{grade}", "qid,relevance,label"),
    "records": format_run('{{"qid": {query}, "doc": "{doc}", "score": {score}, "label": {grade}}}'),
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("chunk_bytes", [40, 9999])
def test_every_layout_gives_the_same_loss_and_counts(ce, set_buffer_sizes, text, chunk_bytes):
    set_buffer_sizes(chunk_bytes, batch_elements=8)
    result = ce.get_json("dssm", text)
    assert result["loss"] == pytest.approx(EXPECTED_LOSS)
    assert [result[key] for key in ("rows", "queries", "skipped")] == [3, 4, 2]


@pytest.mark.parametrize("invalid_query", range(6))
def test_repeated_document_is_found_in_any_query_of_a_sorted_run(
    ce, set_buffer_sizes, invalid_query
):
    set_buffer_sizes(100, batch_elements=32)
    records = [
        RunRecord(query, f"d{rank % 6 if query == invalid_query else rank}", rank / 8, rank == 2)
        for query in range(6)
        for rank in range(7)
    ]
    text = format_run("{query},{doc},{score},{boolean}", "qid,docid,score,relevance", records)
    first_line = 7 * invalid_query + 2
    assert (
        f"line {first_line + 6}: query '{invalid_query}' has this document at line {first_line}"
        in ce.get_error("dssm", text)
    )


def test_single_row_of_three_cells_is_an_error_without_a_warning(ce):
    assert "no negatives" in ce.get_error("dssm", "q1,d1,1\n")


def test_binary_formats_give_the_same_loss(ce):
    columns = dict(zip(("qid", "docid", "score", "label"), map(list, zip(*SHUFFLED_RUN))))
    pq.write_table(pa.table(columns), "run.parquet")
    np.savez("run.npz", **columns)
    assert_allclose(ce.get_values("dssm run.parquet run.npz"), EXPECTED_LOSS)


@pytest.mark.parametrize(
    "qrels",
    [
        QRELS,
        format_run("{query}\tQ0\t{doc}\t{grade}", records=SHUFFLED_RUN).replace("\n", "\r\n"),
        format_run("{query}\t{doc}\t{grade}", "query-id\tcorpus-id\tscore"),
        format_run("{query}.0,{doc},{grade}"),
        format_run("{query} {doc}", records=[record for record in RUN if record.grade]),
        format_run(
            '{{"query_id": "{query}", "doc_id": "{doc}", "relevance": {grade}, "iteration": "0"}}'
        ),
        QRELS + "3 0 not-retrieved 1\n5 0 d1 1\n3 0 007 2\n7 0 d4 -2\n",
    ],
)
@pytest.mark.parametrize(
    "run",
    [
        TREC_RUN,
        format_run("{query}\t{doc}\t{score}"),
        format_run("{score},{doc},{query}", "score,docno,qid", SHUFFLED_RUN),
    ],
)
def test_every_judgment_layout_gives_the_same_loss(ce, set_buffer_sizes, run, qrels):
    set_buffer_sizes(50)
    write_file("qrels", qrels)
    assert ce.get_values("dssm --labels qrels", run) == pytest.approx(EXPECTED_LOSS)


def test_first_judgment_is_not_read_as_a_header(ce):
    write_file("qrels", "q1 0 a 1\nq2 0 22 1\n")
    run = "q1 Q0 a 1 2 r\nq1 Q0 b 2 1 r\nq2 Q0 c 1 5 r\nq2 Q0 22 2 3 r\n"
    expected = compute_contrastive_loss([[2, 1], [3, 5]], 5)
    assert ce.get_values("dssm --labels qrels", run) == pytest.approx(expected)


def test_mrr_averages_over_positives_and_query_mrr_over_queries(ce):
    # The positives have ranks 2, 1 and 3. The queries' best positives have 2, 1, none and 1.
    result = ce.get_json("dssm", RUN_CSV)
    assert result["mrr"] == pytest.approx((1 / 2 + 1 + 1 / 3) / 3)
    assert result["query_mrr"] == pytest.approx((1 / 2 + 1 + 0 + 1) / 4)


def test_query_mrr_excludes_unjudged_queries(ce):
    judged_records = [record for record in RUN if record.query != 8]
    write_file("qrels", format_run(QRELS_TEMPLATE, records=judged_records))
    result = ce.get_json("dssm --labels qrels", TREC_RUN)
    assert result["query_mrr"] == pytest.approx((1 / 2 + 1 + 1) / 3)


def test_tie_ranks_the_negative_first(ce):
    result = ce.get_json("dssm", "qid,score,label\n1,0.5,1\n1,0.5,0\n")
    assert result["mrr"] == result["query_mrr"] == 0.5


def test_skipped_queries_are_reported(ce):
    assert "1 query with no relevant candidate and 1 query with no negative" in ce("dssm", RUN_CSV)


def write_random_run(max_relevant_count):
    """Write `run`, 50 queries of 30 candidates without ties, and its judgments `qrels`.

    If `max_relevant_count` is above 1, a relevant document may be missing from the run.
    """
    rng = np.random.RandomState(0)
    document_count = 40 if max_relevant_count > 1 else 30
    run = qrels = ""
    for query in range(50):
        for document, score in enumerate(rng.permutation(30)):
            run += f"q{query} Q0 d{document} {30 - score} {score / 8} run\n"
        for document in rng.permutation(document_count)[: rng.randint(max_relevant_count) + 1]:
            qrels += f"q{query} 0 d{document} {rng.randint(1, 3)}\n"
    write_file("run", run)
    write_file("qrels", qrels)


def test_reciprocal_ranks_match_ir_measures(ce):
    # The expected values are the RR of ir_measures 0.4.3.
    write_random_run(max_relevant_count=1)
    result = ce.get_json("dssm run --labels qrels")
    assert result["mrr"] == pytest.approx(0.16916499333787663, 1e-12)
    assert result["query_mrr"] == pytest.approx(0.16916499333787663, 1e-12)

    write_random_run(max_relevant_count=3)
    result = ce.get_json("dssm run --labels qrels")
    assert result["query_mrr"] == pytest.approx(0.19154290241921818, 1e-12)
    assert result["skipped"]


@pytest.mark.parametrize("chunk_bytes", [40, 9999])
def test_output_has_query_and_document_ids(ce, set_buffer_sizes, chunk_bytes):
    set_buffer_sizes(chunk_bytes, batch_elements=8)
    keys = "positive_id", "positive_score", "hardest_id", "hardest_score"
    expected = [
        ("3", "007", 0.5, "7", 0.75),
        ("7", "d1", 0.875, "d4", 0.625),
        ("7", "a-long-document-id-2", -0.5, "d4", 0.625),
    ]
    write_file("qrels", QRELS)
    command = "dssm --labels qrels"

    rows = ce.get_json(f"{command} --reduction none --keep 4", TREC_RUN)
    assert [(row["query_id"], *map(row.get, keys)) for row in rows] == expected
    assert [row["rank_"] for row in rows] == ["2", "4", "6"]

    worst_rows = ce.get_json(f"{command} --worst 5", TREC_RUN)["worst"]
    assert [(row["id"], *map(row.get, keys)) for row in worst_rows] == [expected[2], expected[0]]
    assert worst_rows[0]["place"] == "stdin, line 6"
    assert max(map(len, ce(f"{command} --worst 5 --fit-gamma", TREC_RUN).splitlines())) <= 80


def test_long_documents_are_listed_on_separate_lines(ce):
    query, answer = "how do I braise pork belly at home", "blanch it and simmer it in soy " * 9
    text = f"query,passage,score,label\n{query},pork {answer},0.5,1\n{query},fish {answer},0.7,0\n"
    lines = ce("dssm --worst 1", text).splitlines()
    positive_line, negative_line = (line for line in lines if "blanch it" in line)
    assert "0.5  D+ pork" in positive_line
    assert "0.7  D- fish" in negative_line
    assert max(map(len, lines)) <= 80


def test_gradient_of_a_candidate_sums_over_its_score_rows(ce, set_buffer_sizes):
    set_buffer_sizes(40, batch_elements=8)
    # The indices in RUN of the candidates of each of SCORE_ROWS.
    candidate_rows = [[1, 0, 2], [3, 4, 6, 7], [5, 4, 6, 7]]
    expected = np.zeros(len(RUN))
    for candidates, scores in zip(candidate_rows, SCORE_ROWS):
        expected[candidates] += np.array(oracle.compute_row(scores, 0, temperature=0.2)[2], float)
    rows = ce.get_json("dssm --grad --reduction mean", RUN_CSV)
    assert_allclose([row["grad"] for row in rows], expected / len(SCORE_ROWS))
    assert [row["doc_id"] for row in rows] == [record.doc for record in RUN]


def test_groups_are_those_of_the_positives(ce):
    text = format_run(CSV_TEMPLATE + ",lang{query}", "qid,docid,score,label,language")
    query_losses = [compute_contrastive_loss(rows, 5) for rows in (SCORE_ROWS[:1], SCORE_ROWS[1:])]
    assert_allclose(ce.get_values("dssm --by language", text), query_losses)
    result = ce.get_json("dssm --by label", text)
    group_mrrs = [(group["group"], group["mrr"]) for group in result["groups"]]
    assert group_mrrs == [("1", (1 / 2 + 1 / 3) / 2), ("2", 1)]
    assert result["loss"] == pytest.approx(EXPECTED_LOSS)


def test_two_runs_in_one_file_require_the_query_columns(ce):
    doubled_run = [record._replace(score=2 * record.score) for record in RUN]
    text = format_run(f"a,{CSV_TEMPLATE}", "model,qid,docid,score,label")
    text += format_run(f"b,{CSV_TEMPLATE}", records=doubled_run)
    assert "--query-column" in ce.get_error("dssm", text)
    command = ce.get_suggestions("dssm --by model", text)[0]
    expected = [EXPECTED_LOSS, compute_contrastive_loss(SCORE_ROWS, 10)]
    assert_allclose(ce.get_values(command, text), expected)


def test_merged_shards_equal_a_single_run(ce):
    command = "dssm --worst 1 --by relevance"
    shards = [format_run(CSV_TEMPLATE, CSV_HEADER, records) for records in (RUN[:3], RUN[3:])]
    merged = ce.get_json("merge", "".join(ce(f"{command} -f json", shard) for shard in shards))
    expected = ce.get_json(command, RUN_CSV)
    for key in ("loss", "queries", "skipped", "query_mrr"):
        assert merged[key] == pytest.approx(expected[key])
    assert [query["positive_id"] for query in merged["worst"]] == ["a-long-document-id-2"]
    assert [group["rows"] for group in merged["groups"]] == [2, 1]


@pytest.mark.parametrize(
    "text",
    [
        format_run(CSV_TEMPLATE, "session,doc_id,score,relevance"),
        format_run(CSV_TEMPLATE, "query_id,doc_id,score,bought"),
        format_run(
            "{query},{doc},{score},{number}.5,{grade}",
            "query_id,doc_id,rerank_score,bm25,relevance",
        ),
        format_run(CSV_TEMPLATE),
        format_run("{query},{doc},{score},{yes_no}", "query,passage,score,kind"),
    ],
)
def test_first_suggestion_for_an_ambiguous_run_is_correct(ce, text):
    command = ce.get_suggestions("dssm", text)[0]
    assert ce.get_values(command, text) == pytest.approx(EXPECTED_LOSS)


@pytest.mark.parametrize(
    ("options", "run", "message"),
    [
        ("", TREC_RUN, "--labels QRELS"),
        (
            "",
            format_run("{query},{doc},{score},0.{number}5", "qid,docid,score,bm25"),
            "--labels QRELS",
        ),
        ("", RUN_CSV + "3,d1,0.5,0\n", "line 12: query '3' has this document at line 2"),
        ("", RUN_CSV + "3,d9,,0\n", "line 12, column 3 (score): the score is empty"),
        ("", RUN_CSV + ",d9,1,0\n", "line 12, column 1 (query_id): the id is empty"),
        (
            "",
            RUN_CSV + "3,d9,1,0.5\n",
            "line 12, column 4 (relevance): a relevance must be an integer",
        ),
        ("", RUN_CSV + "3,d,9,0.5,1\n", "line 12: this row has 5 cells"),
        ("", LAYOUTS["no documents"] + "3\t1\tmaybe\n", "not 'maybe'"),
        ("", RUN_CSV.replace("score", "distance"), "negate"),
        ("", format_run("{query},{score},1", "qid,score,label"), "none of the 4 queries has both"),
        ("--labels qrels", format_run("{query}\t{doc}\t{number}"), "ranks"),
        ("--labels qrels", TREC_RUN.replace("Q0 ", "Q0 x"), "Do their ids agree?"),
        ("--labels conflict", TREC_RUN, "conflict, line 10: this document is also judged relevant"),
        ("--labels qrels --positive first", TREC_RUN, "different inputs"),
        ("", QRELS, "these are judgments"),
        ("", format_run("{query}\t{number}00\t{number}"), "ranks"),
        (
            "",
            format_run("{query},-{number}.5,{score},{grade}", "query,neg_logit,pos_logit,label"),
            "is the score",
        ),
        ("--symmetric", RUN_CSV, "--positive diagonal"),
    ],
)
def test_invalid_run_is_reported(ce, options, run, message):
    write_file("qrels", QRELS)
    write_file("conflict", QRELS + "3 0 007 0\n")
    assert message in ce.get_error(f"dssm {options}", run)


def test_pair_count_above_the_limit_is_an_error(ce, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RANKING_PAIRS", 7)
    assert "8 positive-negative pairs" in ce.get_error("dssm", RUN_CSV)


def test_shuffled_run_with_mixed_query_lengths_matches_its_score_rows(ce, set_buffer_sizes):
    rng = np.random.default_rng(0)
    score_rows = [rng.normal(size=rng.choice([2, 3, 40])).round(4).tolist() for _ in range(300)]
    lines = [
        json.dumps({"qid": query, "score": score, "label": index == 0})
        for query, scores in enumerate(score_rows)
        for index, score in enumerate(scores)
    ]
    set_buffer_sizes(5000, batch_elements=200)
    loss = ce.get_values("dssm --gamma 1", "\n".join(rng.permutation(lines)))
    assert loss == pytest.approx(compute_contrastive_loss(score_rows, 1))
