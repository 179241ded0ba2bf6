# coxph, with Efron's ties and its robust errors unless the model's are asked for; and clogit.
suppressMessages(library(survival))

# The first row's risk at some times, from a model of each cause by Aalen and Johansen's formula.
risks_of <- function(terms, rows, first, times) {
  causes <- intersect(1:2, rows$y)
  curves <- lapply(causes, function(k) {
    rows$event <- rows$y == k
    formula <- update(terms, Surv(t, event) ~ .)
    survfit(coxph(formula, rows, model = TRUE), first)
  })
  steps <- sapply(curves, function(curve) diff(c(0, curve$cumhaz)))
  shares <- steps[, 1] / pmax(rowSums(steps), 1e-300)
  risks <- cumsum(-diff(c(1, exp(-cumsum(rowSums(steps))))) * shares)
  at <- findInterval(times, curves[[1]]$time) + 1
  rbind(c(0, risks)[at], c(0, curves[[1]]$std.err * curves[[1]]$surv)[at])
}

# Those at the quartiles of its site's times. survfit has no errors for two causes with covariates.
with_risks <- function(terms, rows) {
  first <- rows[1, ]
  times <- quantile(rows$t[if (is.null(rows$site)) TRUE else rows$site == first$site], 1:3 / 4, type = 1)
  if (!length(all.vars(terms))) {
    curve <- summary(survfit(Surv(t, factor(y, 0:2)) ~ 1, rows), unique(times))
    found <- rbind(curve$pstate[, 2], curve$std.err[, 2])[, match(times, unique(times))]
  } else {
    found <- risks_of(terms, rows, first, times)
    if (any(rows$y == 2)) found[2, ] <- apply(replicate(200, suppressWarnings(
      risks_of(terms, rows[sample(nrow(rows), replace = TRUE), ], first, times)[1, ]
    )), 1, sd)
  }
  names <- paste("risk", 1:3)
  vcov <- structure(diag(found[2, ]^2), dimnames = list(names, names))
  list(coef = setNames(found[1, ], names)[found[2, ] > 0], vcov = vcov)
}

function(formula, rows, options, points) {
  if ("competing" %in% names(formula[[2]])) return(with_risks(formula[-2], rows))
  if (options$family == "conditional_logistic") {
    fit <- ignoring("may be infinite", clogit(formula, rows))
    return(list(coef = coef(fit), vcov = vcov(fit), model = vcov(fit)))
  }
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
