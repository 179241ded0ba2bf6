# Time coxph with a smoothness chosen by AIC. The argument is the CSV file that families.py wrote.
suppressPackageStartupMessages(library(survival))

patients <- read.csv(commandArgs(trailingOnly = TRUE)[1])
formula <- Surv(time, event) ~ pspline(w, df = 0) + x + treated + strata(site)
seconds <- min(replicate(3, system.time(coxph(formula, patients))[["elapsed"]]))
cat(jsonlite::toJSON(seconds, auto_unbox = TRUE))
