# gam by REML, with cubic regression splines that are about as large as ours. A surface is compared
# along w, at the median of x.
suppressMessages(library(mgcv))

function(formula, rows, options, points) {
  size <- min(30, length(unique(rows$w)))
  text <- sub("s(w)", sprintf("s(w, bs = 'cr', k = %d)", size), deparse1(formula), fixed = TRUE)
  middle <- median(rows$x)
  margins <- pmin(8, c(size, length(unique(rows$x))))
  text <- sub("te(w, x)", sprintf("te(w, x, k = %s)", deparse1(margins)), text, fixed = TRUE)
  if (options$family == "quasibinomial") rows <- rows[rows$y + rows$z > 0, ]
  if (options$family == "cox") {
    # cox.ph takes the time as its response, and the event as a weight.
    text <- sub("Surv(t, y)", "t", text, fixed = TRUE)
    rows$weight <- rows$y
  }
  family <- switch(options$family,
    cox = cox.ph(), negative_binomial = nb(), glm_family(options$family)
  )
  fit <- gam(as.formula(text), family, rows, weights = weight, method = "REML")
  if (fit$deviance < 1e-12 * fit$null.deviance) stop("the fit is exact")
  curve <- PredictMat(fit$smooth[[1]], data.frame(w = points, x = middle))
  colnames(curve) <- grep(fit$smooth[[1]]$label, names(coef(fit)), fixed = TRUE, value = TRUE)
  # gam gives an aliased coefficient as zero, with no variance.
  coefs <- replace(coef(fit), diag(vcov(fit)) == 0, NA)
  errors <- vcov(fit, sandwich = !identical(options$vcov, "model"))
  model <- if (options$family != "gaussian") vcov(fit)
  list(coef = coefs, vcov = errors, model = model, curve = curve)
}
