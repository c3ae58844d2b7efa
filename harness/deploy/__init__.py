"""A model outside a study: loading, predicting, exporting, and compiled runtimes."""
