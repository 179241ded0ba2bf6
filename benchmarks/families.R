# Time coxph with a smoothness chosen by AIC, crr without its errors, which take minutes, or the
# fastest of three quantile fits with a fixed spline, also without errors.
#
#   Rscript families.R coxph|crr|quantile PATIENTS.csv
suppressPackageStartupMessages(library(survival))

args <- commandArgs(trailingOnly = TRUE)
patients <- read.csv(args[2])
formula <- Surv(time, event) ~ pspline(w, df = 0) + x + treated + strata(site)
elapsed <- function(call) system.time(call)[["elapsed"]]
seconds <- switch(args[1],
  coxph = min(replicate(3, elapsed(coxph(formula, patients)))),
  crr = with(patients, elapsed(cmprsk::crr(time, event, cbind(w, x, treated), variance = FALSE))),
  quantile = {
    design <- model.matrix(~ splines::ns(w, 10) + x + treated + factor(site), patients)
    min(replicate(2, c(
      elapsed(conquer::conquer(design[, -1], patients$time, 0.9)),
      elapsed(quantreg::rq.fit(design, patients$time, 0.9, method = "fn")),
      elapsed(quantreg::rq.fit(design, patients$time, 0.9, method = "pfn"))
    )))
  }
)
cat(jsonlite::toJSON(seconds, auto_unbox = TRUE))
