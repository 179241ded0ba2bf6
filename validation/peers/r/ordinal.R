# clm and clmm. Thresholds and the sites' levels are written otherwise here, so they are left out.
suppressMessages(library(ordinal))

function(formula, rows, options, points) {
  rows$y <- factor(rows$y)
  factors <- length(lme4::findbars(formula))
  fit <- if (factors) clmm(formula, data = rows, nAGQ = if (factors == 1) 11 else 1) else clm(formula, data = rows)
  kept <- grep("^site", names(fit$beta), value = TRUE, invert = TRUE)
  sds <- if (factors) lapply(VarCorr(fit), function(each) sqrt(each[1]))
  if (factors) names(sds) <- paste(names(sds), "(Intercept)")
  vcov <- vcov(fit)[kept, kept, drop = FALSE]
  list(coef = fit$beta[kept], vcov = vcov, model = vcov, sds = sds)
}
