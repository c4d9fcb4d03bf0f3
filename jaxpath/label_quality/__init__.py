"""Which labels are wrong: array mathematics on features, scores and labels."""
