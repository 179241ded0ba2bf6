# Time coxph with a smoothness chosen by AIC, or crr without its errors, which take minutes.
#
#   Rscript families.R coxph|crr PATIENTS.csv
suppressPackageStartupMessages(library(survival))

args <- commandArgs(trailingOnly = TRUE)
patients <- read.csv(args[2])
formula <- Surv(time, event) ~ pspline(w, df = 0) + x + treated + strata(site)
elapsed <- function(call) system.time(call)[["elapsed"]]
seconds <- switch(args[1],
  coxph = min(replicate(3, elapsed(coxph(formula, patients)))),
  crr = with(patients, elapsed(cmprsk::crr(time, event, cbind(w, x, treated), variance = FALSE)))
)
cat(jsonlite::toJSON(seconds, auto_unbox = TRUE))
