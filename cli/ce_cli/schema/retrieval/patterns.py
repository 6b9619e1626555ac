"""Column names in retrieval, as patterns for `matches_name`."""

from ce_cli.column_names import BINARY_CLASS_PAIRS

_KEY = r"_?(?:id|idx|index|key|no|num|number)"
_QUERY = r"(?:q|qry|quer(?:y|ies)|questions?|anchors?)"
_DOCUMENT = (
    r"(?:d|p|docs?|documents?|passages?|corpus|candidates?|cand|chunks?|answers?|items?|products?"
    r"|articles?|contexts?)"
)
_POSITIVE = r"pos(?:itive)?s?"
_NEGATIVE = r"neg(?:ative)?s?"
_VECTOR = r"(?:_?(?:emb(?:ed(?:ding)?)?s?|vec(?:tor)?s?|reps?))?"

# Several patterns for one role are in order of precedence.
QUERY = (
    rf"(?:{_QUERY}|search|srch){_KEY}",
    rf"topic{_KEY}",
    rf"{_QUERY}(?:_text)?",
    r"topic",
)
DOCUMENT_ID = rf"(?:{_DOCUMENT}|{_POSITIVE}){_KEY}"
DOCUMENT = (DOCUMENT_ID, rf"(?:{_DOCUMENT}|{_POSITIVE})(?:_text)?|url", r"title|text")
NEGATIVE_ID = rf"(?:hard_)?{_NEGATIVE}(?:_{_DOCUMENT})?{_KEY}s?"
POSITIVE_ID = rf"{_POSITIVE}(?:_{_DOCUMENT})?{_KEY}s?"

RELEVANCE = (
    r"(?:is_)?(?:q?rels?|relevan(?:ce|cy|t)|judge?ments?|grades?|click(?:ed)?|selected)"
    rf"(?:_(?:label|grade|level))?|is_(?:{_POSITIVE}|gold|match|correct|answer)|positive"
)
GRADES = {word: grade for pair in BINARY_CLASS_PAIRS[2:] for grade, word in enumerate(pair)}
GRADES |= {"relevant": 1, "irrelevant": 0, "not_relevant": 0, "non_relevant": 0, "nonrelevant": 0}
SCORE = r"(?:\w+_)?(?:scores?|sims?|similarity|cos|cosine|dot|logits?|bm25|relevance)(?:_\w+)?"
DISTANCE = r"(?:\w+_)?(?:dist|distances?|l2)(?:_\w+)?"

# A score of one side, alone or among other words: pos, sim_pos, hard_neg_3.
POSITIVE = (
    rf"(?:\w+_)?{_POSITIVE}\d*(?:_\w+)?|(?:\w+_)?(?:gold|true|correct|relevant)(?:_\w+)?|target_\w+"
)
NEGATIVE = rf"(?:\w+_)?(?:hard)?{_NEGATIVE}\d*(?:_\w+)?"
STATISTIC = r"(?:\w+_)?(?:mean|avg|max|min|std|sum)(?:_\w+)?"
SIDE = rf"{_POSITIVE}|{_NEGATIVE}|hard|\d+|_"  # without these, one model's names are equal
PLAIN_POSITIVE = rf"{_POSITIVE}(?:_scores?)?"
PLAIN_NEGATIVE = rf"{_NEGATIVE}(?:_scores?)?"

VECTORS = {
    "queries": rf"{_QUERY}{_VECTOR}",
    "docs": rf"(?:{_DOCUMENT}|{_POSITIVE}){_VECTOR}",
    "negatives": rf"(?:hard_)?{_NEGATIVE}{_VECTOR}",
}
