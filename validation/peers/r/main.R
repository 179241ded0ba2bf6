# Rscript main.R QUESTIONS ANSWERS: fit each model of one file, and write its figures to the other.
#
# Each peer's file ends in a function of (formula, rows, options, points). It returns a list of
#   coef, vcov   the coefficients, and the covariance that is like ours under these options
#   model        the model's own covariance, if the link is a log or a logit
#   curve        a row of weights on the coefficients for each point, unless the curve is `B`
#   sds          the standard deviations of any random effects

# On a log scale, a model's error as large as this marks a coefficient that is running to infinity.
INFINITE_SE <- 100

glm_family <- function(name) {
  switch(name,
    gaussian = gaussian(), binomial = binomial(), quasibinomial = quasibinomial(),
    poisson = quasipoisson(), gamma = Gamma("log"), stop("no such family: ", name)
  )
}

# Evaluate a call without the warnings that match a pattern.
ignoring <- function(pattern, call) {
  withCallingHandlers(call, warning = function(w) {
    if (grepl(pattern, conditionMessage(w))) invokeRestart("muffleWarning")
  })
}

# R's own B-splines as a function of w, on our knots or else on thirds of w's distinct values.
basis_of <- function(spline, w) {
  if (is.null(spline)) {
    thirds <- (quantile(unique(w), 0:3 / 3) - min(w)) / diff(range(w))
    spline <- list(low = min(w), high = max(w), degree = 3, breaks = thirds)
  }
  function(values) {
    unit <- pmin(pmax((values - spline$low) / (spline$high - spline$low), 0), 1)
    inner <- head(spline$breaks[-1], -1)
    unclass(splines::bs(unit, knots = inner, degree = spline$degree, Boundary.knots = 0:1))[, ]
  }
}

# The estimate and se of a weighted sum of coefficients, or NA if it is aliased or infinite.
figure <- function(weights, fit, unit = 1) {
  weights <- weights[weights != 0]
  used <- names(weights)
  if (anyNA(fit$coef[used])) return(c(NA, NA))
  se <- function(vcov) sqrt(drop(weights %*% vcov[used, used] %*% weights))
  if (!is.null(fit$model) && se(fit$model) * unit > INFINITE_SE) return(c(NA, NA))
  if (!is.finite(se(fit$vcov))) stop("a standard error is not finite")
  c(sum(weights * fit$coef[used]), se(fit$vcov))
}

figures_of <- function(question, peer) {
  rows <- as.data.frame(question$rows, stringsAsFactors = TRUE)
  formula <- as.formula(question$formula)
  if (is.null(rows$weight)) rows$weight <- 1
  rows$weight <- rows$weight / mean(rows$weight)
  if ("B" %in% all.vars(formula)) {
    basis <- basis_of(question$spline, rows$w)
    rows$B <- basis(rows$w)
  }
  set.seed(1)
  fit <- peer(formula, rows, question$options, question$points)
  if (!is.null(rows$B)) {
    fit$curve <- basis(question$points)
    colnames(fit$curve) <- paste0("B", colnames(fit$curve))
  }
  found <- list()
  for (name in setdiff(names(fit$coef), colnames(fit$curve))) {
    unit <- if (grepl("(^|:)x$", name)) sd(rows$x) else 1
    found[[name]] <- figure(setNames(1, name), fit, unit)
  }
  for (i in seq_along(question$points[-1])) {
    found[[paste("curve", i)]] <- figure(fit$curve[i + 1, ] - fit$curve[1, ], fit)
  }
  for (name in names(fit$sds)) found[[paste("sd", name)]] <- c(fit$sds[[name]], NA)
  found
}

# A model's figures, with R's warnings and error. A package that is missing stops the run.
answer <- function(question) {
  peer <- source(paste0(question$peer, ".R"))$value
  complaints <- character()
  note <- function(condition) complaints <<- union(complaints, conditionMessage(condition))
  figures <- setNames(list(), character())
  carry_on <- function(warning) {
    note(warning)
    invokeRestart("muffleWarning")
  }
  tryCatch(
    figures <- withCallingHandlers(
      suppressMessages(figures_of(question, peer)), warning = carry_on
    ),
    error = note
  )
  version <- paste(question$peer, packageVersion(question$peer))
  list(version = jsonlite::unbox(version), complaints = complaints, figures = figures)
}

paths <- commandArgs(trailingOnly = TRUE)
for (line in readLines(paths[1])) {
  text <- jsonlite::toJSON(answer(jsonlite::fromJSON(line)), digits = I(8), na = "null")
  cat(text, "\n", sep = "", file = paths[2], append = TRUE)
}
