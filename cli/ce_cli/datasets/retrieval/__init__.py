"""The inputs of ce dssm: score rows, similarity matrices, runs and embeddings."""
