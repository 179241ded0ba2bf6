# Fine and Gray's model, whose errors allow for having estimated the censoring.
suppressMessages(library(cmprsk))

function(formula, rows, options, points) {
  columns <- model.matrix(formula[-2], rows)[, -1]
  fit <- crr(rows$t, rows$y, columns, gtol = 1e-10, maxiter = 100)
  if (!fit$converged) warning("crr did not converge")
  named <- function(matrix) structure(matrix, dimnames = rep(list(colnames(columns)), 2))
  list(coef = fit$coef, vcov = named(fit$var), model = named(fit$invinf))
}
