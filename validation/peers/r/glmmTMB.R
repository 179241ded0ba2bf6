# glmmTMB by Laplace's approximation. A gamma's dispersion is held at any that is given.
suppressWarnings(library(glmmTMB))
source("sds.R")

function(formula, rows, options, points) {
  family <- if (options$family == "gamma ML") Gamma("log") else nbinom2()
  held <- !is.null(options$dispersion)
  fit <- glmmTMB(
    formula, rows, family,
    start = if (held) list(betad = -log(options$dispersion)),
    map = if (held) list(betad = factor(NA))
  )
  errors <- vcov(fit)$cond
  list(coef = fixef(fit)$cond, vcov = errors, model = errors, sds = sds_of(VarCorr(fit)$cond))
}
