"""What applies to any model, each written once.

Hidden targets change only the training, so they are a config key. Priors and the bonus for repeats change the
scores, so they are classes that go before a model's own. Item features wrap a model's table of items.
"""
