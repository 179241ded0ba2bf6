# svyglm and svycoxph. `N` is a natural spline of w with knots at Harrell's four quantiles.
suppressMessages(library(survey))
base::options(survey.lonely.psu = "adjust")

function(formula, rows, options, points) {
  curve <- NULL
  if ("N" %in% all.vars(formula)) {
    knots <- quantile(rows$w, c(0.05, 0.35, 0.65, 0.95))
    if (anyDuplicated(knots)) stop("two knots are equal")
    spline <- function(w) unclass(splines::ns(w, knots = knots[2:3], Boundary.knots = knots[c(1, 4)]))[, ]
    for (k in 1:3) rows[[paste0("N", k)]] <- spline(rows$w)[, k]
    formula <- update(formula, . ~ . - N + N1 + N2 + N3)
    curve <- structure(spline(points), dimnames = list(NULL, paste0("N", 1:3)))
  }
  design <- svydesign(~cluster, strata = ~stratum, weights = ~weight, data = rows, nest = TRUE)
  if (!is.null(options$subset)) design <- subset(design, g != "L000")
  if (degf(design) < 1) stop("there are no degrees of freedom")
  if (options$family == "cox") {
    fit <- svycoxph(formula, design)
    model <- fit$inv.info
  } else {
    family <- glm_family(sub("^binomial", "quasibinomial", options$family))
    fit <- svyglm(formula, design, family = family, control = glm.control(1e-10, 200))
    information <- crossprod(model.matrix(fit) * sqrt(fit$weights))
    model <- if (options$family != "gaussian") solve(information, tol = 0)
  }
  if (!is.null(model)) dimnames(model) <- dimnames(vcov(fit))
  list(coef = coef(fit), vcov = vcov(fit), model = model, curve = curve)
}
