# lmer by REML, or glmer: on our 11 nodes for one intercept, and else by Laplace's approximation.
# A variance of zero is no complaint.
suppressMessages(library(lme4))
source("sds.R")

function(formula, rows, options, points) {
  linear <- options$family == "gaussian"
  fit <- if (linear) {
    lmer(formula, rows, control = lmerControl(optimizer = "bobyqa"))
  } else {
    nodes <- if (identical(findbars(formula), list(quote(1 | site)))) 11 else 1
    glmer(formula, rows, binomial, control = glmerControl(optimizer = "bobyqa"), nAGQ = nodes)
  }
  errors <- as.matrix(vcov(fit))
  list(
    coef = fixef(fit, add.dropped = TRUE), vcov = errors, model = if (!linear) errors,
    sds = sds_of(VarCorr(fit))
  )
}
