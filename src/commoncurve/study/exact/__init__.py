"""Studies of exact totals, which give the fit of `cc.fit` to the pooled rows."""
