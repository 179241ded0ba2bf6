# coxph, with Efron's ties and its robust errors unless the model's are asked for.
suppressMessages(library(survival))

function(formula, rows, options, points) {
  if (is.null(options$cluster)) rows$cluster <- seq_len(nrow(rows))
  control <- coxph.control(eps = 1e-10, iter.max = 100, timefix = FALSE)
  # `figure` finds the infinite coefficients, and keeps the others.
  fit <- ignoring("may be infinite", coxph(
    formula, rows, weights = weight, cluster = cluster, robust = TRUE, control = control
  ))
  model <- structure(fit$naive.var, dimnames = dimnames(vcov(fit)))
  errors <- if (identical(options$vcov, "model")) model else vcov(fit)
  list(coef = coef(fit), vcov = errors, model = model)
}
