# rq, with a bootstrap that weights each row or cluster at random, and so never loses a rare level.
suppressMessages(library(quantreg))

function(formula, rows, options, points) {
  draws <- 400
  fit <- ignoring("nonunique", rq(formula, options$quantile, rows, weights = weight))
  unit <- if (is.null(options$cluster)) seq_len(nrow(rows)) else as.integer(rows$cluster)
  random <- matrix(rexp(max(unit) * draws), ncol = draws)[unit, ]
  x <- model.matrix(formula, rows) * rows$weight
  again <- boot.rq(x, rows$y * rows$weight, options$quantile, draws, bsmethod = "wxy", U = random)
  errors <- structure(cov(again$B), dimnames = list(colnames(x), colnames(x)))
  list(coef = coef(fit), vcov = errors)
}
