# glmmTMB by Laplace's approximation, for the families that have a shape to estimate.
suppressWarnings(library(glmmTMB))

function(formula, rows, options, points) {
  family <- switch(options$family, negative_binomial = nbinom2(), glm_family(options$family))
  fit <- glmmTMB(formula, rows, family)
  errors <- vcov(fit)$cond
  list(
    coef = fixef(fit)$cond, vcov = errors, model = errors,
    sds = attr(VarCorr(fit)$cond$site, "stddev")
  )
}
