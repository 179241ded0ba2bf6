# glm, with the errors of the package sandwich. MASS finds a negative binomial's shape.
library(sandwich)
loadNamespace("MASS")

# The sandwich is that of the last least-squares step, with rows scaled by the roots of their
# weights. vcovCL's HC2 needs this form, since it applies the hat matrix to weighted residuals.
robust_vcov <- function(fit, cluster, type) {
  root <- sqrt(fit$weights)
  x <- model.matrix(fit)[, !is.na(coef(fit))] * root
  step <- lm(I(root * fit$residuals) ~ 0 + x, tol = 1e-13)
  if (max(hatvalues(step)) > 1 - 1e-8) stop("a row has a leverage of 1")
  errors <- if (is.null(cluster)) vcovHC(step, type) else vcovCL(step, droplevels(cluster), type)
  structure(errors, dimnames = list(colnames(x), colnames(x)))
}

function(formula, rows, options, points) {
  # Sampling weights make counts fractional, and `figure` finds what separation makes infinite.
  harmless <- "non-integer|fitted (probabilities|rates) numerically"
  control <- glm.control(epsilon = 1e-10, maxit = 200)
  if (options$family == "quasibinomial") rows <- rows[rows$y + rows$z > 0, ]
  rows$flat <- mean(rows$y)
  fit <- ignoring(harmless, switch(options$family,
    negative_binomial = MASS::glm.nb(formula, rows, weight, control = glm.control(maxit = 200)),
    gamma = glm(formula, Gamma("log"), rows, weight, mustart = flat, control = control),
    glm(formula, glm_family(options$family), rows, weight, control = control)
  ))
  if (fit$deviance < 1e-12 * fit$null.deviance) stop("the fit is exact")
  type <- if (identical(options$vcov, "hc0")) "HC0" else "HC2"
  modelled <- identical(options$vcov, "model")
  errors <- if (modelled) vcov(fit) else robust_vcov(fit, rows$cluster, type)
  list(coef = coef(fit), vcov = errors, model = if (options$family != "gaussian") vcov(fit))
}
