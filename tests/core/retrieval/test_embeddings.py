"""embedding_loss and embedding_grad against the definition and against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ce_core import InputError, embedding_grad, embedding_loss
from ce_core.retrieval import in_batch
from oracle import compute_contrastive_loss

QUERY_COUNT, DIMENSION = 7, 3
GAMMA = 4
STEP = 1e-6  # of the central differences
QUERIES, DOCS = np.random.default_rng(0).normal(size=(2, QUERY_COUNT, DIMENSION))
NEGATIVES = np.random.default_rng(1).normal(size=(QUERY_COUNT, 2, DIMENSION))
LOSS_OPTIONS = [
    {},
    {"similarity": "dot"},
    {"in_batch": True},
    {"in_batch": True, "batch_size": 5, "similarity": "dot"},
    {"in_batch": True, "symmetric": True},
    {"in_batch": True, "symmetric": True, "batch_size": 4},
]


@pytest.fixture(autouse=True, params=[3, 1000])
def tile_size(request, monkeypatch):
    """Run each test with many tiles and with a single tile."""
    monkeypatch.setattr(in_batch, "TILE_SIZE", request.param)


def compute_reference_loss(
    in_batch=False, batch_size=QUERY_COUNT, symmetric=False, similarity="cosine"
):
    """Compute the loss of QUERIES, DOCS and NEGATIVES from explicit score rows."""

    def compute_scores(anchor, targets):
        scores = np.array(targets) @ anchor
        if similarity == "cosine":
            scores /= np.linalg.norm(anchor) * np.linalg.norm(targets, axis=1)
        return scores.tolist()

    score_rows = []
    for query in range(QUERY_COUNT):
        batch = [query]
        if in_batch:
            start = query - query % batch_size
            batch = list(range(start, min(start + batch_size, QUERY_COUNT)))
        other_queries = [index for index in batch if index != query]
        negatives = NEGATIVES[batch].reshape(-1, DIMENSION)
        candidates = [DOCS[query], *DOCS[other_queries], *negatives]
        score_rows.append(compute_scores(QUERIES[query], candidates))
        if symmetric:
            score_rows.append(compute_scores(DOCS[query], QUERIES[[query, *other_queries]]))
    return compute_contrastive_loss(score_rows, GAMMA)


def compute_central_difference(compute_loss):
    return (compute_loss(STEP) - compute_loss(-STEP)) / (2 * STEP)


@pytest.mark.parametrize("options", LOSS_OPTIONS, ids=str)
def test_loss_matches_definition(options):
    loss = embedding_loss(QUERIES, DOCS, NEGATIVES, GAMMA, **options)
    assert loss == pytest.approx(compute_reference_loss(**options), 1e-12)


@pytest.mark.parametrize("argument_index", range(3), ids=["queries", "docs", "negatives"])
@pytest.mark.parametrize("options", LOSS_OPTIONS, ids=str)
def test_gradient_matches_central_difference(options, argument_index):
    gradient = embedding_grad(QUERIES, DOCS, NEGATIVES, GAMMA, **options)[argument_index]
    direction = np.random.default_rng(2).normal(size=gradient.shape)

    def compute_perturbed_loss(step):
        arrays = [QUERIES, DOCS, NEGATIVES]
        arrays[argument_index] = arrays[argument_index] + step * direction
        return embedding_loss(*arrays, GAMMA, **options)

    expected = compute_central_difference(compute_perturbed_loss)
    assert np.sum(direction * gradient) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("symmetric", [False, True])
def test_masked_duplicates_are_excluded_from_loss_and_gradient(symmetric):
    # Equal vectors are perturbed equally, so that the differences see the same mask.
    document_indices = [0, 1, 2, 0, 4, 1, 0]
    unperturbed = np.array([QUERIES, DOCS, NEGATIVES[:, 0]])
    direction = np.random.default_rng(2).normal(size=unperturbed.shape)

    def insert_duplicates(queries, docs, negatives):
        """Repeat some documents, and make negative 0 a copy of document 2."""
        return queries, docs[document_indices], np.vstack([docs[2], negatives[1:]])

    def compute_perturbed_loss(step):
        queries, docs, negatives = insert_duplicates(*(unperturbed + step * direction))
        score_rows = []
        for query, document_index in enumerate(document_indices):
            is_unmasked = np.not_equal(document_indices, document_index)
            unmasked_negatives = negatives[1:] if query == 2 else negatives
            candidates = [docs[query], *docs[is_unmasked], *unmasked_negatives]
            score_rows.append([queries[query] @ candidate for candidate in candidates])
            if symmetric:
                targets = [queries[query], *queries[is_unmasked]]
                score_rows.append([docs[query] @ target for target in targets])
        return compute_contrastive_loss(score_rows, GAMMA)

    arrays = insert_duplicates(*unperturbed)
    options = {
        "in_batch": True,
        "mask_duplicates": True,
        "similarity": "dot",
        "symmetric": symmetric,
    }
    loss = embedding_loss(*arrays, GAMMA, **options)
    assert loss == pytest.approx(compute_perturbed_loss(0), 1e-12)
    gradients = embedding_grad(*arrays, GAMMA, **options)
    derivative = sum(map(np.vdot, gradients, insert_duplicates(*direction)))
    assert derivative == pytest.approx(compute_central_difference(compute_perturbed_loss), abs=1e-7)


def test_tiny_in_batch_loss_keeps_relative_accuracy():
    basis = np.eye(5)
    assert_allclose(embedding_loss(basis, basis, None, 100, in_batch=True), 4 * np.exp(-100), 1e-12)


@pytest.mark.parametrize("document_index", [1, 5], ids=["positive", "negative"])
def test_loss_is_accurate_when_one_score_overflows_exp(document_index):
    queries, docs = np.pad([QUERIES, DOCS], ((0, 0), (0, 0), (0, 1)))
    queries[1, -1] = docs[document_index, -1] = 20
    scores = queries @ docs.T
    score_rows = [
        np.roll(row, -index) for matrix in (scores, scores.T) for index, row in enumerate(matrix)
    ]
    loss = embedding_loss(
        queries, docs, None, GAMMA, in_batch=True, symmetric=True, similarity="dot"
    )
    assert loss == pytest.approx(compute_contrastive_loss(score_rows, GAMMA), 1e-12)


def test_cosine_is_invariant_to_extreme_norms():
    loss = embedding_loss(QUERIES * 1e250, DOCS * 1e-250, NEGATIVES, GAMMA)
    assert loss == pytest.approx(compute_reference_loss(), 1e-12)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((QUERIES, DOCS[:5], NEGATIVES), {}, "shape"),
        ((QUERIES, DOCS, NEGATIVES[:, :, :2]), {}, "shape"),
        ((QUERIES, DOCS * (np.arange(7) != 3)[:, None], NEGATIVES), {}, r"docs\[3\].*zero"),
        ((QUERIES, DOCS), {}, "no negatives"),
        ((QUERIES, DOCS), {"in_batch": True, "batch_size": 3}, r"queries\[6\].*no negatives"),
        ((QUERIES, DOCS, NEGATIVES, 0), {}, "gamma"),
        ((QUERIES, DOCS, NEGATIVES), {"symmetric": True}, "in_batch"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, options, message):
    with pytest.raises(InputError, match=message):
        embedding_loss(*arguments, **options)
