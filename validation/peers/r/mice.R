# A fit to each imputation, pooled by mice. Its errors are on the diagonal of Rubin's covariance.
suppressMessages({library(mice); library(survival)})

function(formula, rows, options, points) {
  fits <- lapply(split(rows, rows$copy), function(copy) {
    environment(formula) <- environment()
    if (options$family == "cox") coxph(formula, copy) else glm(formula, glm_family(options$family), copy)
  })
  estimates <- sapply(fits, coef)
  if (anyNA(estimates)) stop("a coefficient is aliased")
  within <- Reduce(`+`, lapply(fits, vcov)) / length(fits)
  total <- within + (1 + 1 / length(fits)) * cov(t(estimates))
  pooled <- pool(as.mira(fits))$pooled
  stopifnot(all.equal(pooled$t, diag(total), check.attributes = FALSE))
  model <- if (options$family != "gaussian") within
  list(coef = setNames(pooled$estimate, rownames(estimates)), vcov = total, model = model)
}
