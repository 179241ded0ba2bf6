# lmer by REML, or glmer by Laplace's approximation. A variance of zero is no complaint.
suppressMessages(library(lme4))

function(formula, rows, options, points) {
  linear <- options$family == "gaussian"
  fit <- if (linear) {
    lmer(formula, rows, control = lmerControl(optimizer = "bobyqa"))
  } else {
    glmer(formula, rows, glm_family(options$family), control = glmerControl(optimizer = "bobyqa"))
  }
  errors <- as.matrix(vcov(fit))
  list(
    coef = fixef(fit, add.dropped = TRUE), vcov = errors, model = if (!linear) errors,
    sds = attr(VarCorr(fit)$site, "stddev")
  )
}
