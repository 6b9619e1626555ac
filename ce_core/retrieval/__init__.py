"""The DSSM (InfoNCE) loss, on similarity scores and on embeddings."""
