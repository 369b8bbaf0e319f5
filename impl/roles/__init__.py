"""Supporting models: judges, embedders and entailment classifiers."""
